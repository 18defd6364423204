# What scripts/gpu-check runs, besides the program.
add_custom_target(gpu_check DEPENDS trainmark test_cuda_kernels)
if(TARGET trainmark-mpi)
    add_dependencies(gpu_check trainmark-mpi)
endif()

foreach(name cudnn_properties green_contexts nccl_ranks nvml_queries)
    add_executable(${name} ${name}.c)
    target_link_libraries(${name} PRIVATE trainmark_core)
    add_dependencies(gpu_check ${name})
endforeach()

# It is loaded into other programs, so it takes neither our libraries nor the sanitizers.
find_path(FOLDER_OF_cupti_h cupti.h HINTS ${cache_home}/trainmark/cuda-headers ${toolkit}/include)
if(FOLDER_OF_cupti_h)
    add_library(cupti_injection MODULE cupti_injection.c)
    target_include_directories(cupti_injection SYSTEM PRIVATE ${FOLDER_OF_cupti_h})
    target_compile_options(cupti_injection PRIVATE -Wall -Wextra
        $<$<BOOL:${TRAINMARK_WERROR}>:-Werror>)
    target_link_libraries(cupti_injection PRIVATE nvidia_headers ${CMAKE_DL_LIBS})
    add_dependencies(gpu_check cupti_injection)
endif()
