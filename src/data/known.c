/* Datasets that go by a name. None is ever downloaded. */
#include "data/dataset.h"

#include "data/formats/formats.h"

#include <unistd.h>

/* The other places are those of the makers' archives and of torchvision's downloads. */
const struct known_dataset known_datasets[] = {
    {"fashion-mnist",
     "70,000 grey 28x28 images of clothes in 10 classes, by Zalando Research",
     {"FashionMNIST/raw", "."},
     "dataset-fashion-mnist",
     "60000x1x28x28-c7a95b27"},
    {"cifar10",
     "60,000 32x32 images in 10 classes, binary or Python",
     {"cifar-10-batches-bin", "cifar-10-batches-py", "cifar"},
     .look_alike = "cifar"},
    {"cifar100", "The same in 100 classes", {"cifar-100-binary", "cifar-100-python"}},
    {"tiny-images",
     "32x32 images in one very large file; withdrawn, so use its look-alike",
     {"tiny_images.bin"},
     .look_alike = "tiny-images"},
    {"celeba", "202,599 faces with 40 attributes", {"CelebA"}, .look_alike = "celeba"},
    {"imagenet",
     "1.3 million photographs in 1,000 classes: folders, shards or TFRecords",
     {"ImageNet", "ILSVRC2012", "ILSVRC/Data/CLS-LOC"},
     .look_alike = "imagenet"},
    {0},
};

const struct known_dataset *known_dataset_find(const char *name)
{
    for (const struct known_dataset *known = known_datasets; known->name; known++)
        if (strcmp(known->name, name) == 0)
            return known;
    return NULL;
}

static char *look_in(const struct known_dataset *known, const char *folder, const char *name)
{
    char *path = xformat("%s/%s", folder, name);
    if (known->package ? idx_folder_has_files(path) : access(path, F_OK) == 0)
        return path;
    free(path);
    return NULL;
}

char *known_dataset_path(const struct known_dataset *known, const char *first_folder)
{
    char *path = first_folder ? look_in(known, first_folder, known->name) : NULL;
    for (size_t i = 0; first_folder && !path && i < COUNT_OF(known->places) && known->places[i];
         i++)
        path = look_in(known, first_folder, known->places[i]);
    return path ? path : look_in(known, "/usr/share/datasets", known->name);
}
