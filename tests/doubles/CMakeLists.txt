# Stand-ins for NVIDIA's libraries. README.md describes them.
set(folder ${CMAKE_CURRENT_BINARY_DIR}/lib)
file(MAKE_DIRECTORY ${folder})
add_custom_target(doubles)

# add_double(nccl libnccl.so.2 nccl.c) makes the target double_nccl. It takes the project's flags,
# and none of its libraries.
function(add_double name soname)
    set(target double_${name})
    set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
    add_library(${target} SHARED ${ARGN})
    set_target_properties(${target} PROPERTIES OUTPUT_NAME ${soname} PREFIX "" SUFFIX ""
        LIBRARY_OUTPUT_DIRECTORY ${folder} LINK_DEPENDS ${exports})
    target_include_directories(${target} PRIVATE . ${PROJECT_SOURCE_DIR}/src)
    target_compile_definitions(${target} PRIVATE _GNU_SOURCE)
    target_compile_options(${target} PRIVATE $<TARGET_PROPERTY:common,INTERFACE_COMPILE_OPTIONS>)
    target_link_options(${target} PRIVATE $<TARGET_PROPERTY:common,INTERFACE_LINK_OPTIONS>
        LINKER:--version-script=${exports} LINKER:-Bsymbolic)
    target_link_libraries(${target} PRIVATE nvidia_headers m pthread ${CMAKE_DL_LIBS})
    if(NOT name STREQUAL driver)
        target_link_libraries(${target} PRIVATE double_driver)
    endif()
    add_dependencies(doubles ${target})
endfunction()

foreach(name driver nvrtc cublas cudnn nvml)
    file(GLOB ${name}_sources CONFIGURE_DEPENDS ${name}/*.c)
endforeach()
add_double(driver libcuda.so.1 ${driver_sources})
add_double(nvrtc libnvrtc.so.13 ${nvrtc_sources})
add_double(cublas libcublasLt.so.13 ${cublas_sources} numbers.c)
add_double(cudnn libcudnn.so.9 ${cudnn_sources} numbers.c)
# Tests spend their time here, and its callers have checked the ranges.
set_source_files_properties(numbers.c PROPERTIES COMPILE_OPTIONS "-O3;-fno-sanitize=all")
add_double(nccl libnccl.so.2 nccl.c)
add_double(nvml libnvidia-ml.so.1 ${nvml_sources})

# NVRTC's double looks for these beside itself.
configure_file(nvrtc/kernel_shim.h ${folder}/ COPYONLY)
configure_file(nvrtc/kernel_abi.h ${folder}/ COPYONLY)

# The program's key for a compiled kernel covers its sources, but not what compiles them.
add_custom_command(OUTPUT cache.stamp
    COMMAND ${CMAKE_COMMAND} -E rm -rf cache
    COMMAND ${CMAKE_COMMAND} -E touch cache.stamp
    DEPENDS double_nvrtc nvrtc/kernel_shim.h nvrtc/kernel_abi.h)
add_custom_target(fresh_kernel_cache ALL DEPENDS cache.stamp)
add_dependencies(doubles fresh_kernel_cache)
