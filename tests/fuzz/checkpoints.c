/* --weights: the sizes that a checkpoint fixes, and the match of its tensors with a model's. */
#include "fuzz.h"

#include "cli/cases.h"
#include "workloads/train/train_config.h"

#include <string.h>
#include <unistd.h>

/* The input is a model's name and a header, each on a line. The tensors are zeros. */
void fuzz_checkpoint(struct input input)
{
    static const double MOST_BYTES = 4 << 20;
    char *header = strchr(input.bytes, '\n');
    if (!header)
        return;
    *header++ = '\0';
    const struct model *model;
    struct error error = {0};
    if (model_find(input.bytes, &model, &error) != ST_OK)
        return;
    json_t *tensors = json_loads(header, 0, NULL), *tensor, *record = record_new("train");
    const char *name, *path = write_input("w.safetensors", (struct input){header, strlen(header)});
    double bytes = 0;
    json_object_foreach (tensors, name, tensor)
        bytes = fmax(bytes, json_number_value(json_array_get(json_at(tensor, "data_offsets"), 1)));
    EXPECT(truncate(path, (off_t)(sizeof(uint64_t) + strlen(header)) +
                              (off_t)fmin(bytes, MOST_BYTES)) == 0);

    struct train_config config = {0};
    options_set_defaults(train_options, &config);
    EXPECT(option_parse(option_find(train_options, "size"), "tiny", &config, &error) == ST_OK);
    config.job.model = model->name;
    config.job.weights = path;
    is_accepted(train_workload.describe(&config, record, &error), &error);
    json_decref(record);
    json_decref(tensors);
}
