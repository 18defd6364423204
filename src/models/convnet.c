/* A network small enough to learn Fashion-MNIST in seconds. Its twin is in adapters/twins.py. */
#include "models/models.h"
#include "nn/nn.h"

tensor convnet(tensor x, const struct model_settings *settings)
{
    for (int block = 1; block <= 3; block++) {
        x = conv2d(x, format_phrase("conv%d", block).text, .out = 8 << block, .kernel = {3},
                   .pad = {1});
        x = relu(batch_norm(x, format_phrase("bn%d", block).text));
        x = max_pool(x, format_phrase("pool%d", block).text, .kernel = 2);
    }
    return linear(flatten(x), "fc", .out = settings->classes);
}
