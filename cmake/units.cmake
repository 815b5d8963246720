# The .cpp files of one folder compile as one unit, since parsing their headers takes most of the
# time. So names that are private to a file must still be unique in its folder.
#
# Sets `result` to the units under `top`, without the files that match EXCEPT. Folders named cuda/
# are built only with the toolkit's headers, and those named no_cuda/ only without. Nothing else
# sees the difference, so the two builds share their other objects.
function(gemmloom_units result top)
  cmake_parse_arguments(PARSE_ARGV 2 the "" EXCEPT "")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${top}/*.cpp)
  if(GEMMLOOM_HAS_CUDA)
    list(FILTER sources EXCLUDE REGEX "/no_cuda/")
  else()
    list(FILTER sources EXCLUDE REGEX "/cuda/")
  endif()
  if(the_EXCEPT)
    list(FILTER sources EXCLUDE REGEX ${the_EXCEPT})
  endif()

  set(folders "")
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    list(APPEND folders ${folder})
    string(APPEND text_of_${folder} "#include \"${source}\"\n")
  endforeach()
  list(REMOVE_DUPLICATES folders)

  set(units "")
  foreach(folder IN LISTS folders)
    set(unit ${PROJECT_BINARY_DIR}/units/${folder}.cpp)
    file(CONFIGURE OUTPUT ${unit} CONTENT "${text_of_${folder}}")
    set(options -iquote${PROJECT_SOURCE_DIR})
    if(folder MATCHES "/cuda$")
      list(APPEND options ${GEMMLOOM_CUDA_OPTIONS})
    endif()
    set_source_files_properties(${unit} PROPERTIES COMPILE_OPTIONS "${options}")
    list(APPEND units ${unit})
  endforeach()
  set(${result} ${units} PARENT_SCOPE)
endfunction()
