/* Descriptors: lists of attributes that finalising checks and turns into something of use. */
#pragma once

#include "cudnn/graph.h"

/* Both leave their text for cudnnGetLastErrorString. Only the second is the caller's fault. */
cudnnStatus_t decline(cudnnStatus_t, const char *format, ...) __attribute__((format(printf, 2, 3)));
void report_misuse(void);
#define MISUSE(status, ...)                                                                        \
    (decline(CUDNN_STATUS_##status, __VA_ARGS__), report_misuse(), CUDNN_STATUS_##status)

#define REQUIRE(condition, status)                                                                 \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return MISUSE(status, "%s needs %s", __func__, #condition);                            \
    } while (0)

#define CHECK(call)                                                                                \
    do {                                                                                           \
        const cudnnStatus_t checked = (call);                                                      \
        if (checked != CUDNN_STATUS_SUCCESS)                                                       \
            return checked;                                                                        \
    } while (0)

struct cudnnContext {
    int gpu;
    CUstream stream;
};

struct attribute {
    struct attribute *next;
    cudnnBackendAttributeName_t name;
    cudnnBackendAttributeType_t type;
    int64_t count;
    max_align_t elements[];
};

/* Neither these nor graphs are ever freed: a late use can be told, and enqueued work is safe. */
struct descriptor {
    struct descriptor *older;
    cudnnBackendDescriptorType_t type;
    bool is_final, is_destroyed;
    struct attribute *attributes;
    struct tensor *tensor;
    struct operation *operation;
    const struct graph *graph;
    int engine;
};

/* descriptors.c */
bool descriptor_is(const struct descriptor *, cudnnBackendDescriptorType_t);
int live_descriptors(void);
/* 0 if it was not set. */
int64_t count_of(const struct descriptor *, cudnnBackendAttributeName_t);
const void *elements_of(const struct descriptor *, cudnnBackendAttributeName_t);
double number_of(const struct descriptor *, cudnnBackendAttributeName_t, double otherwise);
/* A descriptor or a handle. NULL if it was not set. */
void *pointer_of(const struct descriptor *, cudnnBackendAttributeName_t);

/* attributes.c */
struct attribute_rule {
    const char *text;
    cudnnBackendAttributeName_t name;
    cudnnBackendDescriptorType_t owner;
    cudnnBackendAttributeType_t type; /* where it is DOUBLE, FLOAT will do */
    bool is_required;
    int most;
    int child; /* the type of the descriptors in it, or ANY_OPERATION */
};
enum { ANY_OPERATION = -1 };
/* Up to one with no text. */
extern const struct attribute_rule ATTRIBUTE_RULES[];

cudnnStatus_t finalize_tensor(struct descriptor *);
cudnnStatus_t finalize_operation(struct descriptor *);
cudnnStatus_t finalize_graph(struct descriptor *);
/* Heuristics, engines, their configurations and plans. */
cudnnStatus_t finalize_choice(struct descriptor *);
cudnnStatus_t finalize_variant_pack(const struct descriptor *);

/* engines.c */
cudnnStatus_t engine_prepare(int engine, struct execution *);
