# Only CUDA's headers are needed to build: its libraries are opened at run time.
# Defines GEMMLOOM_HAS_CUDA and GEMMLOOM_CUDA_OPTIONS, for the code that includes them.
set(GEMMLOOM_HAS_CUDA 0)

if(GEMMLOOM_CUDA)
  set(wheels "")
  if(SKBUILD)
    # pip installs NVIDIA's wheels for this build alone, so the last build's folder may be gone.
    unset(GEMMLOOM_CUDA_INCLUDE CACHE)
    execute_process(
      COMMAND ${Python_EXECUTABLE} -c "import nvidia; print(*(f'{x}/cu13' for x in nvidia.__path__), sep=';')"
      OUTPUT_VARIABLE wheels OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  endif()
  # PyTorch brings some of those wheels, but not the one with this file.
  find_path(GEMMLOOM_CUDA_INCLUDE crt/host_defines.h HINTS ${wheels} ENV CUDA_HOME ENV CUDA_PATH
            PATHS /usr/local/cuda PATH_SUFFIXES include)
  if(EXISTS ${GEMMLOOM_CUDA_INCLUDE}/cuda.h AND EXISTS ${GEMMLOOM_CUDA_INCLUDE}/nvrtc.h
     AND EXISTS ${GEMMLOOM_CUDA_INCLUDE}/cublasLt.h)
    file(STRINGS ${GEMMLOOM_CUDA_INCLUDE}/cuda.h version REGEX "^#define CUDA_VERSION ")
    string(REGEX MATCH "[0-9]+" version "${version}")
    if(version GREATER_EQUAL 12000)
      set(GEMMLOOM_HAS_CUDA 1)
    endif()
  endif()
endif()

if(GEMMLOOM_HAS_CUDA)
  cmake_path(GET GEMMLOOM_CUDA_INCLUDE PARENT_PATH toolkit)
  message(STATUS "CUDA back end: on, with the headers in ${toolkit}")
  if(SKBUILD)
    set(toolkit /usr/local/cuda) # a package must load nothing from its builder's temporary folder
  endif()
  set(GEMMLOOM_CUDA_OPTIONS -isystem${GEMMLOOM_CUDA_INCLUDE} "-DGEMMLOOM_CUDA_ROOT=\"${toolkit}\"")
elseif(SKBUILD AND GEMMLOOM_CUDA)
  message(FATAL_ERROR "CUDA's headers were not found. Install the build requirements that "
                      "pyproject.toml lists, or set CUDA_HOME. For a package that cannot use an "
                      "NVIDIA GPU, give pip -C cmake.define.GEMMLOOM_CUDA=OFF.")
else()
  message(STATUS "CUDA back end: off (it needs the headers of CUDA 12 or later)")
endif()
