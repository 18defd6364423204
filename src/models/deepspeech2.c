/* Amodei et al., 2016. A clip is an image of one channel, with time for its height. As in the usual
 * implementations, batch norm counts the padding too. */
#include "models/models.h"
#include "nn/sequences.h"

static tensor convolution(tensor x, tensor lengths, int number, int channels, int bins,
                          int time_stride)
{
    x = conv2d(x, format_phrase("conv%d", number).text, .out = channels, .kernel = {11, bins},
               .stride = time_stride, .width_stride = 2, .pad = {5, bins / 2});
    return mask_steps(relu(batch_norm(x, format_phrase("bn%d", number).text)), lengths);
}

tensor deepspeech2(struct sequence_inputs *in, const struct model_settings *s)
{
    const tensor lengths = in->output_lengths = divide_lengths(in->lengths, FRAMES_PER_OUTPUT);
    tensor x = convolution(in->input, lengths, 1, s->inner, 41, FRAMES_PER_OUTPUT);
    x = convolution(x, lengths, 2, s->inner, 21, 1);
    x = slice(x, 1, 0, SHAPE(DT_F32, dim(x, 0), dim(x, 2), dim(x, 3) * dim(x, 1)));
    for (int layer = 0; layer < s->layers; layer++) {
        scope_push(x, "layers.%d", layer);
        x = batch_norm(recurrent(x, lengths, "gru", CELL_GRU, s->width, .is_bidirectional = true),
                       "bn");
        scope_pop(x);
    }
    return linear(relu(linear(x, "fc", .out = s->width)), "output", .out = ALPHABET_SIZE);
}
