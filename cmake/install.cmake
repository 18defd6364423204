# What `cmake --install` lays out. The program finds its MPI module from its own place, so bin/ and
# lib/trainmark/ are fixed.
include(GNUInstallDirs)

# A site's libraries often lie outside the loader's folders.
set(installed_targets trainmark)
install(TARGETS trainmark DESTINATION bin)
if(TARGET trainmark-mpi)
    list(APPEND installed_targets trainmark-mpi)
    install(TARGETS trainmark-mpi DESTINATION lib/trainmark)
endif()
set_target_properties(${installed_targets} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)

install(PROGRAMS packaging/trainmark-build-mpi DESTINATION bin)
install(DIRECTORY src/comm/mpi DESTINATION share/trainmark/comm)
install(FILES LICENSE README.md CONTRIBUTING.md TYPE DOC)
# The manual links to these.
foreach(folder tests/doubles tests/fuzz)
    install(FILES ${folder}/README.md DESTINATION ${CMAKE_INSTALL_DOCDIR}/${folder})
endforeach()
install(DIRECTORY docs TYPE DOC)

# Writing the manual runs a program, which a cross-build can do only in an emulator.
if(CMAKE_CROSSCOMPILING AND NOT CMAKE_CROSSCOMPILING_EMULATOR)
    return()
endif()

file(GLOB manual_sources CONFIGURE_DEPENDS src/manual/*.c)
add_executable(write_manual ${manual_sources})
target_link_libraries(write_manual PRIVATE trainmark_core)

function(install_written form name destination)
    set(path ${PROJECT_BINARY_DIR}/written/${form})
    add_custom_command(OUTPUT ${path} COMMAND write_manual ${form} ${path} DEPENDS write_manual VERBATIM)
    add_custom_target(manual_${form} DEPENDS ${path})
    add_dependencies(manual manual_${form})
    install(FILES ${path} DESTINATION ${destination} RENAME ${name})
endfunction()

file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/written)
add_custom_target(manual ALL)
install_written(man trainmark.1 ${CMAKE_INSTALL_MANDIR}/man1)
install_written(bash trainmark ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
install_written(zsh _trainmark ${CMAKE_INSTALL_DATADIR}/zsh/site-functions)
install_written(fish trainmark.fish ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d)
