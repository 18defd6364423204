# Only scripts/fuzz builds these. libFuzzer needs clang, which compiles the readers again; whatever
# else they call comes from the ordinary build.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/*.c)
set(wanted
    analysis/.* import/.* report/.* serve/clients serve/protocol serve/routes
    base/options base/rates base/statistics base/text base/text_list
    record/document record/links record/reading record/record
    data/checkpoint data/safetensors data/formats/.* data/sequences/.*
    data/images/image data/images/jpeg data/images/png
    cli/cases cli/settings cli/suite comm/hosts share/tenants
    system/mig/layouts system/mig/parted system/mig/wish
    workloads/job/job workloads/job/job_sequences workloads/frameworks/adapter
    workloads/frameworks/interpreter workloads/serving/http workloads/serving/remote.*
    workloads/serving/trial bench/supervisor watch/steps watch/verdict)
set(readers)
foreach(pattern IN LISTS wanted)
    set(matching ${sources})
    list(FILTER matching INCLUDE REGEX "/src/${pattern}[.]c$")
    if(NOT matching)
        message(FATAL_ERROR "No file is src/${pattern}.c. If it has moved, it is no longer fuzzed.")
    endif()
    list(APPEND readers ${matching})
endforeach()
add_library(fuzzed_readers OBJECT EXCLUDE_FROM_ALL ${readers})
set_target_properties(fuzzed_readers PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

file(GLOB harnesses CONFIGURE_DEPENDS *.c)
add_executable(fuzz EXCLUDE_FROM_ALL ${harnesses})
target_link_libraries(fuzz PRIVATE fuzzed_readers)

# main.c lets one kind of pointer-overflow pass, and stops at the others.
set(checks -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all
    -fsanitize-recover=pointer-overflow)
set(with_clang ${CMAKE_CURRENT_SOURCE_DIR}/with-clang)
foreach(target fuzzed_readers fuzz)
    target_link_libraries(${target} PRIVATE trainmark_core)
    # Optimising would triple the time to build, and most of a run is spent in libraries.
    target_compile_options(${target} PRIVATE ${checks} -O0 -gline-tables-only)
    set_target_properties(${target} PROPERTIES
        C_COMPILER_LAUNCHER ${with_clang} C_LINKER_LAUNCHER ${with_clang})
endforeach()
set(replaced mapped_file_open mapped_file_release mapped_file_drop_pages evhttp_make_request
    fork pipe2)
list(TRANSFORM replaced PREPEND LINKER:--wrap=)
target_link_options(fuzz PRIVATE ${checks} ${replaced})
