/* The results folder: one JSON file for each record, which many hosts may write at once. */
#pragma once

#include "base/text.h"
#include "record/record.h"

/* Sixteen random hexadecimal digits. */
struct phrase new_identifier(void);

/* Creates the folder if need be, and proves that a record could be written there. */
enum status results_prepare(const char *folder, struct error *);

/* Under a name made of the record's time, subject and id. A "trace" is moved out of the record
 * into the subfolder traces/, and "profile.trace" then names it. */
enum status results_save(const char *folder, json_t *record, struct error *);
