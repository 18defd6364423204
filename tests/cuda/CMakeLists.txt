add_executable(test_cuda_kernels test_cuda_kernels.c)
target_link_libraries(test_cuda_kernels PRIVATE test_support)

# tests/integration runs these with NVIDIA's real libraries.
add_executable(compile_kernels compile_kernels.c)
add_executable(plan_graphs plan_graphs.c deviceless.c)
target_link_libraries(compile_kernels PRIVATE trainmark_core)
target_link_libraries(plan_graphs PRIVATE trainmark_core)
add_dependencies(integration_programs compile_kernels plan_graphs double_driver)
