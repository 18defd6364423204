/* torchvision's roi_align, not `aligned`, with two samples along each side of a bin. */
#pragma once

#include "ops/plain/boxes.h"
#include "ops/plain/window.h"

struct roi_attrs {
    int regions;        /* of one sample */
    int channels, bins; /* along a side */
    int size[2];        /* of the features: height and width */
    float scale;        /* from the boxes' pixels to theirs */
};

enum { ROI_TAPS = 4 };

/* Along one axis, a bin is a weighted sum of these pixels, which need not differ. */
struct roi_taps {
    int at[ROI_TAPS];
    float weight[ROI_TAPS];
};

/* Axis 0 is the height. */
PORTABLE struct roi_taps roi_taps_of(const struct roi_attrs *roi, struct corners box, int axis,
                                     int bin)
{
    const float start = (axis ? box.left : box.top) * roi->scale;
    const float length = (axis ? box.right : box.bottom) * roi->scale - start;
    const float step = (length > 1 ? length : 1) / (float)roi->bins;
    const int size = axis ? roi->size[1] : roi->size[0];
    struct roi_taps taps;
    for (int i = 0; i < ROI_TAPS; i += 2) {
        const float place = start + ((float)bin + (float)(i + 1) / 4) * step;
        const float share = place >= -1 && place <= (float)size ? 0.5F : 0;
        const float inside =
            place > 0 ? (place < (float)(size - 1) ? place : (float)(size - 1)) : 0;
        taps.at[i] = (int)inside;
        taps.at[i + 1] = taps.at[i] + 1 < size ? taps.at[i] + 1 : taps.at[i];
        taps.weight[i + 1] = share * (inside - (float)taps.at[i]);
        taps.weight[i] = share - taps.weight[i + 1];
    }
    return taps;
}

/* What a bin takes of the pixels with that coordinate. */
PORTABLE float roi_weight_of(const struct roi_attrs *roi, struct corners box, int axis, int bin,
                             int at)
{
    const struct roi_taps taps = roi_taps_of(roi, box, axis, bin);
    float weight = 0;
    for (int i = 0; i < ROI_TAPS; i++)
        weight += taps.at[i] == at ? taps.weight[i] : 0;
    return weight;
}

/* (features, boxes) -> regions x channels x bins x bins */
PLAIN_KERNEL(roi_align_plain)
{
    const struct roi_attrs *roi = ATTRS(roi_attrs, call);
    const int64_t bin = index / roi->channels, region = bin / roi->bins / roi->bins;
    const struct corners box = corners_at(in[1], region * BOX_FLOATS);
    const struct roi_taps rows = roi_taps_of(roi, box, 0, (int)(bin / roi->bins % roi->bins)),
                          columns = roi_taps_of(roi, box, 1, (int)(bin % roi->bins));
    out[0] = 0;
    for (int i = 0; i < ROI_TAPS; i++)
        for (int j = 0; j < ROI_TAPS; j++)
            out[0] +=
                (double)rows.weight[i] * columns.weight[j] *
                INPUT(0, pixel_index(roi->size, region / roi->regions, rows.at[i], columns.at[j]) *
                                 roi->channels +
                             index % roi->channels);
}

/* (dy, boxes) -> d features */
PLAIN_KERNEL(roi_align_grad_plain)
{
    const struct roi_attrs *roi = ATTRS(roi_attrs, call);
    const struct position x = position_of(index, roi->size, roi->channels);
    out[0] = 0;
    for (int64_t region = x.sample * roi->regions; region < (x.sample + 1) * roi->regions;
         region++) {
        const struct corners box = corners_at(in[1], region * BOX_FLOATS);
        for (int row = 0; row < roi->bins; row++) {
            const double down = roi_weight_of(roi, box, 0, row, (int)x.row);
            for (int column = 0; down != 0 && column < roi->bins; column++)
                out[0] +=
                    down * roi_weight_of(roi, box, 1, column, (int)x.column) *
                    INPUT(0, ((region * roi->bins + row) * roi->bins + column) * roi->channels +
                                 x.channel);
        }
    }
}
