# Builds the examples against an installed Cloche: cmake -S examples -B build/examples
cmake_minimum_required(VERSION 3.22)
project(cloche_examples C)
find_package(cloche 0.1 REQUIRED)

foreach(example call run_command stream_output)
  add_executable(${example} ${example}.c)
  target_link_libraries(${example} PRIVATE cloche::cloche)
endforeach()
