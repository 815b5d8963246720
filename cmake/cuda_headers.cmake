# Only CUDA's headers are needed to build: its libraries are opened at run time.
# Defines GEMMLOOM_HAS_CUDA and GEMMLOOM_CUDA_OPTIONS, for the code that includes them.
set(GEMMLOOM_HAS_CUDA 0)

if(GEMMLOOM_CUDA)
  find_path(GEMMLOOM_CUDA_INCLUDE nvrtc.h HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda
            PATH_SUFFIXES include)
  if(EXISTS ${GEMMLOOM_CUDA_INCLUDE}/cuda.h AND EXISTS ${GEMMLOOM_CUDA_INCLUDE}/cublasLt.h)
    file(STRINGS ${GEMMLOOM_CUDA_INCLUDE}/cuda.h version REGEX "^#define CUDA_VERSION ")
    string(REGEX MATCH "[0-9]+" version "${version}")
    if(version GREATER_EQUAL 12000)
      set(GEMMLOOM_HAS_CUDA 1)
    endif()
  endif()
endif()

if(GEMMLOOM_HAS_CUDA)
  cmake_path(GET GEMMLOOM_CUDA_INCLUDE PARENT_PATH toolkit)
  set(GEMMLOOM_CUDA_OPTIONS -isystem${GEMMLOOM_CUDA_INCLUDE} "-DGEMMLOOM_CUDA_ROOT=\"${toolkit}\"")
  message(STATUS "CUDA back end: on, with the toolkit in ${toolkit}")
else()
  message(STATUS "CUDA back end: off (it needs the headers of CUDA 12 or later)")
endif()
