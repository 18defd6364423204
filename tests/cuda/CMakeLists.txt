add_executable(test_cuda_kernels test_cuda_kernels.c)
target_link_libraries(test_cuda_kernels PRIVATE test_support)
add_subdirectory(machine)

# A missing barrier may show in only one order of threads.
function(add_kernel_test precision descending)
    set(name test_cuda_kernels_${precision}_${descending})
    set(doubles ${PROJECT_BINARY_DIR}/tests/doubles)
    set(environment OMP_WAIT_POLICY=passive CUDA_VISIBLE_DEVICES=0 XDG_CACHE_HOME=${doubles}/cache
        TRAINMARK_CUDA_PATH=${doubles}/lib GPU_DOUBLE_DESCENDING_THREADS=${descending})
    add_test(NAME ${name} COMMAND test_cuda_kernels ${precision})
    # After the test that is named last, so that it finds what that one has compiled.
    set_tests_properties(${name} PROPERTIES ENVIRONMENT "${environment}" TIMEOUT 900 COST 1000
        LABELS once DEPENDS "${ARGN}" FAIL_REGULAR_EXPRESSION "test double:")
endfunction()

add_kernel_test(fp32 0)
add_kernel_test(fp32 1 test_cuda_kernels_fp32_0)
add_kernel_test(bf16 0 test_cuda_kernels_fp32_0)
add_kernel_test(bf16 1 test_cuda_kernels_bf16_0)
add_kernel_test(tf32 0 test_cuda_kernels_fp32_0)
add_kernel_test(fp16 1 test_cuda_kernels_fp32_0)
# Every build runs this one, since later tests count on its kernels being compiled.
set_tests_properties(test_cuda_kernels_fp32_0 PROPERTIES LABELS "")

# tests/integration runs these with NVIDIA's real libraries.
add_executable(compile_kernels compile_kernels.c)
add_executable(plan_graphs plan_graphs.c deviceless.c)
target_link_libraries(compile_kernels PRIVATE trainmark_core)
target_link_libraries(plan_graphs PRIVATE trainmark_core)
add_dependencies(integration_programs compile_kernels plan_graphs doubles)
