cmake_minimum_required(VERSION 3.20)
project(runner CXX)
include(hil.cmake)

add_executable(runner.elf ${HIL_SOURCES} port.cpp startup.cpp)
target_include_directories(runner.elf PRIVATE ${HIL_INCLUDES})
target_include_directories(runner.elf SYSTEM PRIVATE ${HIL_SYSTEM_INCLUDES})
target_compile_definitions(runner.elf PRIVATE ${HIL_DEFINITIONS})
target_compile_options(runner.elf PRIVATE ${HIL_COMPILE_OPTIONS})
target_link_options(runner.elf PRIVATE -nostartfiles -Wl,--gc-sections "-T${HIL_ROOT}/runner.ld")
target_link_libraries(runner.elf PRIVATE ${HIL_LIBRARIES})
set_target_properties(runner.elf PROPERTIES LINK_DEPENDS "${HIL_ROOT}/runner.ld")

add_executable(flash_algorithm.flm flash_algorithm.cpp)
target_compile_options(flash_algorithm.flm PRIVATE ${HIL_COMPILE_OPTIONS} -fpic -ffreestanding
                       -fno-tree-loop-distribute-patterns)
target_link_options(flash_algorithm.flm PRIVATE -nostdlib "-T${HIL_ROOT}/flash_algorithm.ld")

add_executable(boot.rom boot_rom.cpp)
target_compile_options(boot.rom PRIVATE ${HIL_COMPILE_OPTIONS})
target_link_options(boot.rom PRIVATE -nostdlib -Wl,-n,--entry=boot
                    -Wl,--section-start=.vectors=0x10000000,-Ttext=0x10000100)
