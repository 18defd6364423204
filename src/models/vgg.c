/* Simonyan and Zisserman's configuration D. Layers are numbered as torchvision numbers them. */
#include "models/models.h"
#include "nn/nn.h"

static tensor dense(tensor x, const char *name, int out)
{
    return linear(x, name, .out = out, .weight_init = NORMAL(0.01), .bias_init = CONSTANT(0));
}

tensor vgg16(tensor x, const struct model_settings *settings)
{
    static const struct {
        int convolutions, width;
    } stages[] = {{2, 64}, {2, 128}, {3, 256}, {3, 512}, {3, 512}};

    int layer = 0;
    for (int stage = 0; stage < 5; stage++) {
        const int width = stages[stage].width;
        for (int i = 0; i < stages[stage].convolutions; i++, layer += 2)
            x = relu(conv2d(x, format_phrase("features.%d", layer).text, .out = width,
                            .kernel = {3}, .pad = {1}, .bias = true,
                            .weight_init = KAIMING_NORMAL(width, 3), .bias_init = CONSTANT(0)));
        x = max_pool(x, format_phrase("features.%d", layer++).text, .kernel = 2);
    }
    x = pool_and_flatten(x, 7);
    x = dropout(relu(dense(x, "classifier.0", 4096)), settings->dropout);
    x = dropout(relu(dense(x, "classifier.3", 4096)), settings->dropout);
    return dense(x, "classifier.6", settings->classes);
}
