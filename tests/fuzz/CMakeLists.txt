# Only scripts/fuzz builds these. libFuzzer needs clang, which compiles the readers again; whatever
# else they call comes from the ordinary build.
file(GLOB_RECURSE readers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/*.c)
string(JOIN "|" wanted
    "analysis/.*" "import/.*" "report/.*" "serve/(clients|protocol|routes)"
    "base/(options|rates|statistics|text|text_list)" "record/(document|links|reading|record)"
    "data/(checkpoint|safetensors|formats/.*|images/(image|jpeg|png)|sequences/.*)"
    "cli/(cases|settings|suite)" "comm/hosts" "share/tenants" "system/mig/(layouts|parted|wish)"
    "workloads/(job|job_sequences|serving/http)")
list(FILTER readers INCLUDE REGEX "/src/(${wanted})[.]c$")
add_library(fuzzed_readers OBJECT EXCLUDE_FROM_ALL ${readers})
set_target_properties(fuzzed_readers PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

file(GLOB harnesses CONFIGURE_DEPENDS *.c)
add_executable(fuzz EXCLUDE_FROM_ALL ${harnesses})
target_link_libraries(fuzz PRIVATE fuzzed_readers)

# NULL + 0, which ends a loop over an empty array, does no harm, and C2y defines it.
set(checks -fsanitize=fuzzer,address,undefined -fno-sanitize=pointer-overflow
    -fno-sanitize-recover=all)
set(with_clang ${CMAKE_CURRENT_SOURCE_DIR}/with-clang)
foreach(target fuzzed_readers fuzz)
    target_link_libraries(${target} PRIVATE trainmark_core)
    # Optimising would triple the time to build, and most of a run is spent in libraries.
    target_compile_options(${target} PRIVATE ${checks} -O0 -gline-tables-only)
    set_target_properties(${target} PROPERTIES
        C_COMPILER_LAUNCHER ${with_clang} C_LINKER_LAUNCHER ${with_clang})
endforeach()
target_link_options(fuzz PRIVATE ${checks} LINKER:--wrap=mapped_file_open
    LINKER:--wrap=mapped_file_release LINKER:--wrap=mapped_file_drop_pages)
