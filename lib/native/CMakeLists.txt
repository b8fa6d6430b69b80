cmake_minimum_required(VERSION 3.20)
project(returnscan_kernel LANGUAGES CXX)

if(NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang" OR WIN32)
  message(FATAL_ERROR "The kernel needs GCC or Clang on a POSIX system")
endif()

find_package(Python REQUIRED COMPONENTS Interpreter)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c
    "import importlib.util as u; print(u.find_spec('jaxlib').submodule_search_locations[0])"
  OUTPUT_VARIABLE JAXLIB OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# Never -ffast-math: the kernel relies on NaN. -O3 takes longer to build, and gains little.
add_compile_options(-O2 -ftree-vectorize -Wall -Wextra -ffp-contract=fast)

add_library(returnscan_kernel MODULE cpu/run.cc cpu/handler.cc cpu/pool.cc cpu/one_lane.cc)
find_package(Threads REQUIRED)
target_link_libraries(returnscan_kernel PRIVATE Threads::Threads)
target_include_directories(returnscan_kernel SYSTEM PRIVATE "${JAXLIB}/include")
set_target_properties(returnscan_kernel PROPERTIES SUFFIX ".so")

# The same source, once for each instruction set.
function(add_kernel isa)
  add_library(${isa} OBJECT cpu/kernel.cc)
  target_compile_definitions(${isa} PRIVATE RETURNSCAN_ENTRY=run_${isa})
  target_compile_options(${isa} PRIVATE ${ARGN})
  target_link_libraries(returnscan_kernel PRIVATE ${isa})
endfunction()

add_kernel(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  add_kernel(avx2 -mavx2 -mfma -mprfchw)
  add_kernel(avx512 -mavx512f -mavx512vl -mavx512bw -mavx512dq -mfma -mprfchw)
endif()

install(TARGETS returnscan_kernel DESTINATION returnscan/backend)

# A library of its own, which nothing loads until it is asked for. The text file says how its build went.
set(CUDA_KERNEL "${CMAKE_BINARY_DIR}/libreturnscan_cuda")
add_custom_target(returnscan_cuda ALL VERBATIM COMMAND "${Python_EXECUTABLE}"
  "${CMAKE_SOURCE_DIR}/cuda/build.py" "${CMAKE_BINARY_DIR}" "${JAXLIB}/include" "${CMAKE_CXX_COMPILER}")
install(FILES "${CUDA_KERNEL}.so" "${CUDA_KERNEL}.txt" DESTINATION returnscan/backend OPTIONAL)
