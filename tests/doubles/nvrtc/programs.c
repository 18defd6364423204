/* NVRTC's calls. */
#include "doubles.h"
#include "nvrtc/compiler.h"

#include <nvrtc.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(condition, result)                                                                 \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return VIOLATION(NVRTC_ERROR_##result, "%s needs %s", __func__, #condition);           \
    } while (0)

static const int ARCHITECTURES[] = {75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121};

struct _nvrtcProgram { /* NOLINT(bugprone-reserved-identifier): the header's name for it */
    struct contents object, log;
    int count;
    struct source_file files[];
};

nvrtcResult nvrtcVersion(int *major, int *minor)
{
    REQUIRE(major && minor, INVALID_INPUT);
    *major = 13;
    *minor = 0;
    return NVRTC_SUCCESS;
}

const char *nvrtcGetErrorString(nvrtcResult result)
{
#define NAME(code) [code] = #code
    static const char *const names[] = {
        NAME(NVRTC_SUCCESS), NAME(NVRTC_ERROR_INVALID_INPUT), NAME(NVRTC_ERROR_INVALID_PROGRAM),
        NAME(NVRTC_ERROR_INVALID_OPTION), NAME(NVRTC_ERROR_COMPILATION)};
    return (int)result < LENGTH(names) && names[result] ? names[result] : "NVRTC_ERROR unknown";
}

nvrtcResult nvrtcGetNumSupportedArchs(int *count)
{
    REQUIRE(count, INVALID_INPUT);
    *count = LENGTH(ARCHITECTURES);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int *architectures)
{
    REQUIRE(architectures, INVALID_INPUT);
    memcpy(architectures, ARCHITECTURES, sizeof ARCHITECTURES);
    return NVRTC_SUCCESS;
}

static char *copy_of(const char *text)
{
    return memcpy(double_allocate(strlen(text) + 1), text, strlen(text) + 1);
}

/* Each becomes a file, which must stay inside the compiler's folder. */
static bool is_file_name(const char *name)
{
    return name && *name && !strstr(name, "..");
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram *created, const char *source, const char *name,
                               int count, const char *const *headers, const char *const *names)
{
    name = name && *name ? name : "default_program";
    REQUIRE(created, INVALID_PROGRAM);
    REQUIRE(source && is_file_name(name), INVALID_INPUT);
    REQUIRE(count == 0 || (count > 0 && headers && names), INVALID_INPUT);
    for (int i = 0; i < count; i++)
        REQUIRE(headers[i] && is_file_name(names[i]), INVALID_INPUT);
    nvrtcProgram program = *created =
        double_allocate(sizeof *program + (size_t)(count + 1) * sizeof *program->files);
    program->count = count + 1;
    program->files[0] = (struct source_file){copy_of(name), copy_of(source)};
    for (int i = 0; i < count; i++)
        program->files[i + 1] = (struct source_file){copy_of(names[i]), copy_of(headers[i])};
    return NVRTC_SUCCESS;
}

static void forget_results(nvrtcProgram program)
{
    free(program->object.bytes);
    free(program->log.bytes);
    program->object = program->log = (struct contents){0};
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *program)
{
    REQUIRE(program && *program, INVALID_PROGRAM);
    forget_results(*program);
    for (int i = 0; i < (*program)->count; i++) {
        free((*program)->files[i].name);
        free((*program)->files[i].text);
    }
    free(*program);
    *program = NULL;
    return NVRTC_SUCCESS;
}

static bool read_option(const char *option, int *architecture)
{
    static const char *const without_effect[] = {"--fmad=false", "--fmad=true", "--std=c++17",
                                                 "--generate-line-info"};
    for (int i = 0; i < LENGTH(without_effect); i++)
        if (strcmp(option, without_effect[i]) == 0)
            return true;
    for (int i = 0; i < LENGTH(ARCHITECTURES); i++) {
        char expected[40];
        snprintf(expected, sizeof expected, "--gpu-architecture=sm_%d", ARCHITECTURES[i]);
        if (strcmp(option, expected) == 0) {
            *architecture = ARCHITECTURES[i];
            return true;
        }
    }
    return false;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char *const *options)
{
    REQUIRE(program, INVALID_PROGRAM);
    REQUIRE(count == 0 || (count > 0 && options), INVALID_INPUT);
    forget_results(program);
    int architecture = 0;
    for (int i = 0; i < count; i++)
        if (!read_option(options[i], &architecture))
            return VIOLATION(NVRTC_ERROR_INVALID_OPTION, "NVRTC has no option %s", options[i]);
    /* The default is a virtual architecture, which gives no cubin. */
    REQUIRE(architecture, INVALID_OPTION);
    return compile_for_host(program->files, program->count, architecture, &program->object,
                            &program->log)
               ? NVRTC_SUCCESS
               : NVRTC_ERROR_COMPILATION;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t *size)
{
    REQUIRE(program, INVALID_PROGRAM);
    REQUIRE(size, INVALID_INPUT);
    *size = program->log.size + 1;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char *log)
{
    REQUIRE(program, INVALID_PROGRAM);
    REQUIRE(log, INVALID_INPUT);
    memcpy(log, program->log.bytes ? program->log.bytes : "", program->log.size + 1);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t *size)
{
    REQUIRE(program && program->object.size, INVALID_PROGRAM);
    REQUIRE(size, INVALID_INPUT);
    *size = program->object.size;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char *cubin)
{
    REQUIRE(program && program->object.size, INVALID_PROGRAM);
    REQUIRE(cubin, INVALID_INPUT);
    memcpy(cubin, program->object.bytes, program->object.size);
    return NVRTC_SUCCESS;
}
