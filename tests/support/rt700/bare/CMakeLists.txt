cmake_minimum_required(VERSION 3.20)
project(runner CXX)
include(hil.cmake)

add_executable(runner.elf ${HIL_SOURCES} chip.cpp port.cpp)
target_include_directories(runner.elf PRIVATE ${HIL_INCLUDES})
target_compile_definitions(runner.elf PRIVATE ${HIL_DEFINITIONS})
target_compile_options(runner.elf PRIVATE ${HIL_COMPILE_OPTIONS})
target_link_options(runner.elf PRIVATE -nostartfiles -Wl,--gc-sections "-T${HIL_ROOT}/rt700.ld")
target_link_libraries(runner.elf PRIVATE ${HIL_LIBRARIES})

add_executable(flash_algorithm.flm flash_algorithm.cpp)
target_compile_options(flash_algorithm.flm PRIVATE ${HIL_COMPILE_OPTIONS} -fpic -ffreestanding)
target_link_options(flash_algorithm.flm PRIVATE -nostdlib "-T${HIL_ROOT}/flash_algorithm.ld")
