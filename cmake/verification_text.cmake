# Gives gemmloom_tools the text of verification's GPU kernels, as one string for a GPU's compiler.
set(text "")
foreach(name ../workload/scramble activations formats filling elements gpu_kernels)
  set(header ${PROJECT_SOURCE_DIR}/tools/verify/${name}.hpp)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
  file(READ ${header} part)
  string(REGEX REPLACE "\n#(include|pragma once)[^\n]*" "\n" part "${part}")
  string(APPEND text "${part}")
endforeach()

file(CONFIGURE OUTPUT generated/cli/verification_text.hpp @ONLY
     CONTENT "constexpr const char* verification_text = R\"text(@text@)text\";\n")
target_include_directories(gemmloom_tools SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/generated/cli)
