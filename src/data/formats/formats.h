/* The readers. Each leaves nothing to release when it fails. */
#pragma once

#include "data/dataset.h"

/* Tells the format of a file or folder from its content, and opens it. */
enum status dataset_detect(const char *path, const struct dataset_request *, struct dataset **,
                           struct error *);

/* Whether a reader would take the file as a container, or as a list that goes with containers. */
bool is_dataset_file(const char *path);
bool starts_as_image(const char *path);

/* The split that a name such as "val" or "imagenet-train-0001.tar" has a word for, or SPLITS. */
enum split split_in_name(const char *name);
/* The same, if that word is the whole name. */
enum split split_of_name(const char *name);

enum status synthetic_open(const struct dataset_request *, struct dataset **);
enum status tensor_file_open(const char *path, struct dataset **, struct error *);

/* Whether the folder has a file that is named as an IDX dataset's are. */
bool idx_folder_has_files(const char *folder);
bool is_idx_file(const char *path);
/* `path` is the folder, or any one of its files. */
enum status idx_open(const char *path, struct dataset **, struct error *);

/* The mean and deviation of grey pixels, for all three channels. */
struct standardize_attrs standard_of_bytes(const uint8_t *bytes, size_t count);

extern const struct dataset_format image_folder_format;
/* `*dataset` is NULL if the folder holds no image. */
enum status image_folder_open(const char *path, const char *labels, struct dataset **,
                              struct error *);

extern const struct dataset_format voc_format;
/* Whether voc_open would find annotations beside images there, or several years of them. */
bool looks_like_voc(const char *path);
enum status voc_open(const char *path, const char *labels, struct dataset **, struct error *);

/* `*dataset` is NULL if the folder has no list of CelebA's attributes. */
enum status celeba_open(const char *path, struct dataset **, struct error *);
