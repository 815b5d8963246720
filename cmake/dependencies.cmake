# The libraries that the build needs, all used as headers. One message names all that are missing.
find_package(fmt 9 QUIET)
find_path(GEMMLOOM_BOOST_INCLUDE boost/version.hpp)
find_path(GEMMLOOM_CLI11_INCLUDE CLI/CLI.hpp)
find_path(GEMMLOOM_JSON_INCLUDE nlohmann/json.hpp)

set(results fmt_FOUND GEMMLOOM_BOOST_INCLUDE GEMMLOOM_CLI11_INCLUDE GEMMLOOM_JSON_INCLUDE)
set(names "fmt 9 or later" "Boost's headers" CLI11 nlohmann-json)
set(packages libfmt-dev libboost-dev libcli11-dev nlohmann-json3-dev)
set(missing_names "")
set(missing_packages "")
foreach(result name package IN ZIP_LISTS results names packages)
  if(NOT ${result})
    list(APPEND missing_names ${name})
    string(APPEND missing_packages " ${package}")
  endif()
endforeach()
if(missing_names)
  list(JOIN missing_names ", " missing_names)
  message(FATAL_ERROR "Building gemmloom needs: ${missing_names}. On Debian or Ubuntu:\n"
                      "  sudo apt-get install${missing_packages}\n"
                      "If they are installed elsewhere, add that prefix to CMAKE_PREFIX_PATH.")
endif()
