cmake_minimum_required(VERSION 3.20)
project(trainmark VERSION 0.1.0 LANGUAGES C)

option(TRAINMARK_TESTS "Build the tests" OFF)
option(TRAINMARK_WERROR "Treat warnings as errors" OFF)
option(TRAINMARK_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(TRAINMARK_SANITIZE_THREADS "Build with ThreadSanitizer" OFF)

option(TRAINMARK_CUDA "Build the CUDA back end, if NVIDIA's headers are found" ON)
option(TRAINMARK_ONEDNN "Use oneDNN, without which the CPU has only trainmark's own kernels" ON)

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_package(OpenMP REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(LIBRARIES REQUIRED IMPORTED_TARGET expat hwloc jansson kissfft-float
    libevent_core libevent_extra libjpeg libpng sndfile yajl yaml-0.1 zlib)
include(cmake/nvidia.cmake)

add_library(common INTERFACE)
target_include_directories(common INTERFACE src)
target_compile_definitions(common INTERFACE _GNU_SOURCE TRAINMARK_VERSION="${PROJECT_VERSION}")
target_compile_options(common INTERFACE
    -Wall -Wextra -Wshadow -Wvla -Wformat=2 -Wstrict-prototypes -Wmissing-prototypes
    -Wno-missing-field-initializers
    -ffp-contract=off    # batch norm's kernels must round alike on every instruction set
    -fno-math-errno
    -fno-strict-aliasing # an operator's attributes are read through a cast
    "$<$<NOT:$<BOOL:$<TARGET_PROPERTY:PRECOMPILE_HEADERS>>>:SHELL:-include base/banned.h>"
    $<$<BOOL:${TRAINMARK_WERROR}>:-Werror>)
target_link_libraries(common INTERFACE OpenMP::OpenMP_C PkgConfig::LIBRARIES m ${CMAKE_DL_LIBS})
if(TRAINMARK_SANITIZE)
    set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
elseif(TRAINMARK_SANITIZE_THREADS)
    set(sanitizers -fsanitize=thread)
endif()
if(sanitizers)
    target_compile_options(common INTERFACE -O1 -g1 -fno-omit-frame-pointer
        "$<$<NOT:$<BOOL:$<TARGET_PROPERTY:UNSANITIZED>>>:${sanitizers}>")
    target_link_options(common INTERFACE ${sanitizers})
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.c)
file(GLOB vector_sources CONFIGURE_DEPENDS src/backend/cpu/simd/*.c)
list(REMOVE_ITEM sources ${vector_sources} ${PROJECT_SOURCE_DIR}/src/cli/main.c
    ${PROJECT_SOURCE_DIR}/src/comm/mpi/module.c)
list(FILTER sources EXCLUDE REGEX "/src/manual/[^/]*$")

# Leaves out the files that match, or else the one that stands in for them.
function(choose_sources has_them pattern stand_in)
    if(${has_them})
        list(FILTER sources EXCLUDE REGEX "/src/${stand_in}$")
    else()
        list(FILTER sources EXCLUDE REGEX "/src/${pattern}")
        list(APPEND sources src/${stand_in})
    endif()
    set(sources ${sources} PARENT_SCOPE)
endfunction()
choose_sources(TRAINMARK_ONEDNN backend/cpu/onednn backend/cpu/onednn_absent.c)
choose_sources(TRAINMARK_HAS_CUDA backend/cuda/ backend/cuda/absent.c)
choose_sources(TRAINMARK_HAS_CUDA system/nvml system/nvml_absent.c)

# Fills `rows` in a template with the name and text of each file. The name is what the expression's
# group matches in the path.
function(embed_files template name_pattern)
    file(GLOB files CONFIGURE_DEPENDS ${ARGN})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
    foreach(path ${files})
        string(REGEX REPLACE ${name_pattern} "\\1" name ${path})
        file(READ ${path} bytes HEX)
        string(REGEX REPLACE "(..)" "\\\\x\\1" escaped ${bytes})
        string(APPEND rows "    {\"${name}\", \"${escaped}\"},\n")
    endforeach()
    get_filename_component(generated ${template} NAME_WLE)
    configure_file(${template} ${generated} @ONLY)
    target_sources(trainmark_core PRIVATE ${PROJECT_BINARY_DIR}/${generated})
endfunction()

add_library(trainmark_core STATIC ${sources})
target_link_libraries(trainmark_core PUBLIC common)
embed_files(src/cli/builtin_suites.c.in "^.*/(.*)[.]yaml$" suites/*.yaml)
embed_files(src/bench/python_sources.c.in "^.*/adapters/(.*)$" adapters/*.py adapters/watch/*.py)

if(TRAINMARK_ONEDNN)
    # oneDNN's own CMake package would pull in OpenCL's headers, which nothing here needs.
    find_path(DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.h REQUIRED)
    find_library(DNNL_LIBRARY dnnl REQUIRED)
    target_include_directories(common SYSTEM INTERFACE ${DNNL_INCLUDE_DIR})
    target_link_libraries(common INTERFACE ${DNNL_LIBRARY})
endif()

if(TRAINMARK_HAS_CUDA)
    target_link_libraries(trainmark_core PUBLIC nvidia_headers)
    embed_files(src/backend/cuda/kernel_sources.c.in "^.*/src/(.*)$" src/backend/cuda/kernels/*.h
        src/ops/plain/*.h src/graph/plain.h src/base/portable.h src/base/counter_random.h)
endif()

# A bf16 build leaves out the kernels that are only for floats.
set(narrow_sources ${vector_sources})
list(FILTER narrow_sources EXCLUDE REGEX
    "/(boxes|conv_weight_narrow|conv_winograd.*|ctc|optimizer|picking)[.]c$")

# One build of the vector kernels, for activations of that many bits. The remaining arguments are
# its compiler flags.
function(add_vector_kernels target isa lanes bits)
    if(bits EQUAL 16)
        set(vector_sources ${narrow_sources})
    endif()
    add_library(vector_${isa} OBJECT ${vector_sources})
    target_link_libraries(vector_${isa} PRIVATE common)
    target_compile_definitions(vector_${isa} PRIVATE ISA_NAME=${isa} LANES=${lanes}
        NARROW=$<EQUAL:${bits},16>)
    target_compile_options(vector_${isa} PRIVATE ${ARGN})
    # Editors and clang-tidy need to see each file only once.
    if(bits EQUAL 16 OR (NOT isa STREQUAL avx2 AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64))
        set_target_properties(vector_${isa} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
    endif()
    target_sources(${target} PRIVATE $<TARGET_OBJECTS:vector_${isa}>)
endfunction()

add_vector_kernels(trainmark_core baseline 4 32)
# With the lanes of the processors that it stands in for, so that it takes their paths.
add_vector_kernels(trainmark_core emulated 16 16 -Wno-psabi -O1 -g1)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
    set(avx512 -mavx512f -mavx512bw -mavx512vl -mavx512dq -mfma)
    add_vector_kernels(trainmark_core avx2 8 32 -mavx2 -mfma)
    add_vector_kernels(trainmark_core avx512 16 32 ${avx512})
    add_vector_kernels(trainmark_core avx512bf16 16 16 ${avx512} -mavx512bf16 -g1)
    # Reading the intrinsics is a third of these builds. A precompiled header must come first, so it
    # has the banned functions too. clang-tidy, which sees the AVX2 build, could not read it.
    foreach(target vector_avx512 vector_avx512bf16)
        target_precompile_headers(${target} PRIVATE <immintrin.h> src/base/banned.h)
    endforeach()
    # The sanitizers would slow every training sixtyfold. They see the same source at 4 and 16 lanes.
    set_target_properties(vector_avx2 vector_avx512 vector_avx512bf16 PROPERTIES UNSANITIZED ON)
endif()

add_executable(trainmark src/cli/main.c)
target_link_libraries(trainmark PRIVATE trainmark_core)

# Without MPI, the program still runs one rank.
find_package(MPI COMPONENTS C)
if(MPI_C_FOUND)
    add_library(trainmark-mpi MODULE src/comm/mpi/module.c)
    set_target_properties(trainmark-mpi PROPERTIES PREFIX "")
    target_include_directories(trainmark-mpi PRIVATE src)
    target_compile_options(trainmark-mpi PRIVATE -Wall -Wextra $<$<BOOL:${TRAINMARK_WERROR}>:-Werror>)
    target_link_libraries(trainmark-mpi PRIVATE MPI::MPI_C ${CMAKE_DL_LIBS})
endif()

include(cmake/install.cmake)

if(TRAINMARK_TESTS)
    enable_testing()
    add_subdirectory(tests)
endif()
