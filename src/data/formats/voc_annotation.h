/* One of PASCAL VOC's XML files, as it is written. */
#pragma once

#include "base/text.h"

enum { MAX_ANNOTATED_OBJECTS = 10000 };

struct annotated_object {
    char *name;
    double corners[4]; /* xmin, ymin, xmax, ymax: the first and last pixels, counted from 1 */
    bool is_difficult, says_difficulty;
};

struct annotation {
    double size[2]; /* width and height; NaN if it does not say */
    struct annotated_object *objects;
    int count, parts; /* heads, hands and feet are no objects */
};

/* An error names the file and the line. Release the annotation even then. */
enum status annotation_read(struct annotation *, const char *path, struct error *);
void annotation_release(struct annotation *);
