/* Reads stored records back. */
#pragma once

#include "base/file.h"
#include "record/record.h"

enum { MAX_RECORD_FILE_BYTES = 1 << 30 };

struct stored_records {
    json_t *all;         /* by file name, which trainmark starts with the time */
    json_t *passed_over; /* a sentence for each damaged or foreign file */
};

/*
 * `path` is a results folder, or a file of one record or of many lines. A record of a newer schema
 * is an error. Release the result even on failure.
 *
 * Most of a record's bytes are its series, kernels, profile and pairs. Those are left out until
 * record_details asks for them, so that many thousands of records load quickly.
 */
enum status records_read(struct stored_records *, const char *path, struct error *);
void records_release(struct stored_records *);

/* Returns the same record, now with those parts if it has any. */
json_t *record_details(json_t *record);
/* Whether it has a part of that name, loaded or not. */
bool record_has(const json_t *record, const char *part);
/* Its whole text, until its details are loaded. Release the file even if this is false. */
bool record_text_open(const json_t *record, struct mapped_file *, const char **text,
                      size_t *length);
