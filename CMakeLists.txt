cmake_minimum_required(VERSION 3.22)
project(gemmloom VERSION 0.1.0 LANGUAGES CXX)

option(GEMMLOOM_CUDA "Build the CUDA back end if the toolkit's headers are found" ON)
option(GEMMLOOM_TESTS "Build the tests, benchmarks and examples" ${PROJECT_IS_TOP_LEVEL})
option(GEMMLOOM_PYTHON "Build the Python module, with nanobind" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2")
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Release or Debug" FORCE)
endif()

find_program(GEMMLOOM_CCACHE ccache)
if(GEMMLOOM_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # Relative paths let checkouts in different folders share hits.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${GEMMLOOM_CCACHE})
endif()

add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -ffunction-sections
                    -fdata-sections)
add_link_options(LINKER:--gc-sections)

find_package(Threads REQUIRED)
include(cmake/dependencies.cmake)
include(cmake/cuda_headers.cmake)
include(cmake/units.cmake)

# The library, with its insides open to the command and the tests.
set(kernel_headers_cpp ${PROJECT_BINARY_DIR}/generated/kernel_headers.cpp)
file(GLOB_RECURSE kernel_headers CONFIGURE_DEPENDS include/gemmloom/kernel/*.hpp)
add_custom_command(
  OUTPUT ${kernel_headers_cpp}
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR}/include "-DHEADERS=${kernel_headers}"
          -DOUTPUT=${kernel_headers_cpp} -P ${PROJECT_SOURCE_DIR}/cmake/embed_headers.cmake
  DEPENDS ${kernel_headers} cmake/embed_headers.cmake
  COMMENT "Embedding the kernel headers"
  VERBATIM)

gemmloom_units(core_units src)
add_library(gemmloom_core STATIC ${core_units} ${kernel_headers_cpp})
target_include_directories(gemmloom_core PUBLIC include src)
target_include_directories(gemmloom_core SYSTEM PUBLIC ${GEMMLOOM_BOOST_INCLUDE}
                                                       ${GEMMLOOM_JSON_INCLUDE})
target_compile_definitions(gemmloom_core PUBLIC GEMMLOOM_VERSION="${PROJECT_VERSION}")
target_link_libraries(gemmloom_core PUBLIC fmt::fmt-header-only Threads::Threads ${CMAKE_DL_LIBS})

# The library as users link it.
add_library(gemmloom_shared SHARED $<TARGET_OBJECTS:gemmloom_core>)
target_include_directories(gemmloom_shared PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(gemmloom_shared PUBLIC cxx_std_20)
target_link_libraries(gemmloom_shared PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(gemmloom_shared PRIVATE LINKER:--no-undefined
                    LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
# SOVERSION rises whenever a struct in gemmloom.hpp changes.
set_target_properties(gemmloom_shared PROPERTIES OUTPUT_NAME gemmloom EXPORT_NAME gemmloom SOVERSION 3
                      LINK_DEPENDS ${PROJECT_SOURCE_DIR}/cmake/exports.map)
add_library(gemmloom::gemmloom ALIAS gemmloom_shared)

gemmloom_units(tool_units tools EXCEPT "/main.cpp$")
add_library(gemmloom_tools STATIC ${tool_units})
target_include_directories(gemmloom_tools PUBLIC tools)
target_include_directories(gemmloom_tools SYSTEM PUBLIC ${GEMMLOOM_CLI11_INCLUDE})
target_link_libraries(gemmloom_tools PUBLIC gemmloom_core)
include(cmake/verification_text.cmake)

add_executable(gemmloom_command tools/cli/main.cpp)
target_link_libraries(gemmloom_command PRIVATE gemmloom_tools)
set_target_properties(gemmloom_command PROPERTIES OUTPUT_NAME gemmloom)

if(GEMMLOOM_PYTHON)
  include(cmake/python.cmake)
endif()
include(cmake/install.cmake)
if(GEMMLOOM_TESTS)
  include(cmake/programs.cmake)
endif()
