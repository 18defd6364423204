/* The life of a descriptor: created, given attributes, finalised, destroyed. */
#include "cudnn/descriptors.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

static struct descriptor *_Atomic newest;
static atomic_int live;

int live_descriptors(void)
{
    return live;
}

bool descriptor_is(const struct descriptor *descriptor, cudnnBackendDescriptorType_t type)
{
    return descriptor && !descriptor->is_destroyed && descriptor->type == type;
}

static const struct attribute *find(const struct descriptor *descriptor,
                                    cudnnBackendAttributeName_t name)
{
    const struct attribute *attribute = descriptor->attributes;
    while (attribute && attribute->name != name)
        attribute = attribute->next;
    return attribute;
}

int64_t count_of(const struct descriptor *descriptor, cudnnBackendAttributeName_t name)
{
    const struct attribute *attribute = find(descriptor, name);
    return attribute ? attribute->count : 0;
}

const void *elements_of(const struct descriptor *descriptor, cudnnBackendAttributeName_t name)
{
    const struct attribute *attribute = find(descriptor, name);
    return attribute ? attribute->elements : NULL;
}

void *pointer_of(const struct descriptor *descriptor, cudnnBackendAttributeName_t name)
{
    void *const *elements = elements_of(descriptor, name);
    return elements ? *elements : NULL;
}

double number_of(const struct descriptor *descriptor, cudnnBackendAttributeName_t name,
                 double otherwise)
{
    const struct attribute *attribute = find(descriptor, name);
    if (!attribute)
        return otherwise;
    const void *element = attribute->elements;
    switch (attribute->type) {
    case CUDNN_TYPE_DOUBLE:
        return *(const double *)element;
    case CUDNN_TYPE_FLOAT:
        return *(const float *)element;
    case CUDNN_TYPE_INT64:
        return (double)*(const int64_t *)element;
    case CUDNN_TYPE_BOOLEAN:
        return *(const uint8_t *)element;
    default:
        return *(const int *)element;
    }
}

static size_t size_of(cudnnBackendAttributeType_t type)
{
    if (type == CUDNN_TYPE_HANDLE || type == CUDNN_TYPE_VOID_PTR ||
        type == CUDNN_TYPE_BACKEND_DESCRIPTOR)
        return sizeof(void *);
    return type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_DOUBLE ? 8
           : type == CUDNN_TYPE_BOOLEAN                          ? 1
                                                                 : 4;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                           cudnnBackendDescriptor_t *created)
{
    REQUIRE(created, BAD_PARAM_NULL_POINTER);
    const struct attribute_rule *rule = ATTRIBUTE_RULES;
    while (rule->text && rule->owner != type)
        rule++;
    if (!rule->text)
        return MISUSE(NOT_SUPPORTED, "descriptors of type %d are not modelled", type);
    struct descriptor *descriptor = double_allocate(sizeof *descriptor);
    descriptor->type = type;
    descriptor->older = atomic_exchange(&newest, descriptor);
    live++;
    *created = (cudnnBackendDescriptor_t)descriptor;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t handle)
{
    struct descriptor *descriptor = (struct descriptor *)handle;
    REQUIRE(descriptor && !descriptor->is_destroyed, BAD_PARAM);
    for (struct attribute *first; (first = descriptor->attributes); free(first))
        descriptor->attributes = first->next;
    free(descriptor->tensor);
    free(descriptor->operation);
    descriptor->is_destroyed = true;
    live--;
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t check_children(const struct attribute_rule *rule, const void *elements,
                                    int64_t count)
{
    for (int64_t i = 0; rule->type == CUDNN_TYPE_BACKEND_DESCRIPTOR && i < count; i++) {
        const struct descriptor *child = ((const struct descriptor *const *)elements)[i];
        if (!child || child->is_destroyed || !child->is_final)
            return MISUSE(BAD_PARAM_NOT_FINALIZED, "%s must be live and finalised", rule->text);
        if (rule->child == ANY_OPERATION ? !child->operation : (int)child->type != rule->child)
            return MISUSE(BAD_PARAM_DESCRIPTOR_TYPE, "%s has the wrong descriptor", rule->text);
    }
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t handle,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count,
                                       const void *elements)
{
    struct descriptor *descriptor = (struct descriptor *)handle;
    REQUIRE(descriptor && !descriptor->is_destroyed && elements, BAD_PARAM);
    REQUIRE(!descriptor->is_final, NOT_INITIALIZED);
    const struct attribute_rule *rule = ATTRIBUTE_RULES;
    while (rule->text && (rule->name != name || rule->owner != descriptor->type))
        rule++;
    if (!rule->text)
        return MISUSE(BAD_PARAM, "descriptors of type %d take no attribute %d", descriptor->type,
                      name);
    if (type != rule->type && !(type == CUDNN_TYPE_FLOAT && rule->type == CUDNN_TYPE_DOUBLE))
        return MISUSE(BAD_PARAM_ATTRIBUTE_TYPE, "%s has type %d, not %d", rule->text, rule->type,
                      type);
    if (count < 1 || count > rule->most)
        return MISUSE(BAD_PARAM, "%s cannot have %ld elements", rule->text, (long)count);
    CHECK(check_children(rule, elements, count));
    const size_t bytes = (size_t)count * size_of(type);
    struct attribute *attribute = double_allocate(sizeof *attribute + bytes);
    *attribute = (struct attribute){descriptor->attributes, name, type, count};
    memcpy(attribute->elements, elements, bytes);
    descriptor->attributes = attribute;
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t finalize_by_type(struct descriptor *descriptor)
{
    switch (descriptor->type) {
    case CUDNN_BACKEND_TENSOR_DESCRIPTOR:
        return finalize_tensor(descriptor);
    case CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR:
        return finalize_graph(descriptor);
    case CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR:
    case CUDNN_BACKEND_ENGINE_DESCRIPTOR:
    case CUDNN_BACKEND_ENGINECFG_DESCRIPTOR:
    case CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR:
        return finalize_choice(descriptor);
    case CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR:
        return finalize_variant_pack(descriptor);
    case CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR:
    case CUDNN_BACKEND_POINTWISE_DESCRIPTOR:
    case CUDNN_BACKEND_MATMUL_DESCRIPTOR:
    case CUDNN_BACKEND_REDUCTION_DESCRIPTOR:
    case CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR:
        return CUDNN_STATUS_SUCCESS; /* whatever uses them checks their values */
    default:
        return finalize_operation(descriptor);
    }
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t handle)
{
    struct descriptor *descriptor = (struct descriptor *)handle;
    REQUIRE(descriptor && !descriptor->is_destroyed && !descriptor->is_final, BAD_PARAM);
    for (const struct attribute_rule *rule = ATTRIBUTE_RULES; rule->text; rule++) {
        const int64_t count = count_of(descriptor, rule->name);
        if (rule->owner == descriptor->type && rule->is_required && !count)
            return MISUSE(BAD_PARAM, "%s was not set", rule->text);
        CHECK(check_children(rule, elements_of(descriptor, rule->name), count));
    }
    CHECK(finalize_by_type(descriptor));
    descriptor->is_final = true;
    return CUDNN_STATUS_SUCCESS;
}
