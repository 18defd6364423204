pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

add_library(test_support STATIC unit/support.c unit/op_cases.c unit/comparison.c unit/deferred_device.c)
target_link_libraries(test_support PUBLIC trainmark_core PkgConfig::CMOCKA)

# Sixteen lanes on any processor, so that AVX-512's code paths are tested where it cannot run.
add_vector_kernels(test_support wide 16 32 -Wno-psabi -O1)

file(GLOB tests CONFIGURE_DEPENDS unit/test_*.c)
foreach(source ${tests})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE test_support)
    add_test(NAME ${name} COMMAND ${name})
    # Some tests start far more threads than there are cores.
    set_tests_properties(${name} PROPERTIES ENVIRONMENT OMP_WAIT_POLICY=passive TIMEOUT 900)
endforeach()

foreach(allocator malloc calloc realloc reallocarray strdup vasprintf mmap)
    target_link_options(test_allocation PRIVATE LINKER:--wrap=${allocator})
endforeach()
foreach(question cpu_has_tiles onednn_has_tiles cpu_narrow_kernels)
    target_link_options(test_amx PRIVATE LINKER:--wrap=${question})
endforeach()

add_subdirectory(fuzz)

add_custom_target(integration_programs)
if(TRAINMARK_HAS_CUDA)
    add_subdirectory(doubles)
    add_subdirectory(cuda)
endif()
