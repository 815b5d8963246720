# The Python module. The target gemmloom_python also leaves an importable package in build/python.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
             ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

set(package ${PROJECT_BINARY_DIR}/python/gemmloom)
gemmloom_units(units python/native)
nanobind_add_module(gemmloom_native STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN gemmloom
                    ${units})
target_link_libraries(gemmloom_native PRIVATE gemmloom_core)
# Another copy of gemmloom in the process must not be mistaken for this one.
target_link_options(gemmloom_native PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(gemmloom_native PROPERTIES OUTPUT_NAME _native
                                                 LIBRARY_OUTPUT_DIRECTORY ${package})

file(MAKE_DIRECTORY ${package}/bin)
file(GLOB python_sources CONFIGURE_DEPENDS LIST_DIRECTORIES true python/gemmloom/*)
list(FILTER python_sources EXCLUDE REGEX __pycache__)
foreach(source IN LISTS python_sources)
  cmake_path(GET source FILENAME name)
  file(CREATE_LINK ${source} ${package}/${name} SYMBOLIC)
endforeach()
file(CREATE_LINK ${PROJECT_BINARY_DIR}/gemmloom ${package}/bin/gemmloom SYMBOLIC)
add_custom_target(gemmloom_python ALL DEPENDS gemmloom_native gemmloom_command)
