# The runner as a program of this computer.
include(hil.cmake)

add_executable(runner ${HIL_SOURCES} facts.cpp faults.cpp port.cpp)
target_include_directories(runner PRIVATE ${HIL_INCLUDES})
target_include_directories(runner SYSTEM PRIVATE ${HIL_SYSTEM_INCLUDES})
target_compile_definitions(runner PRIVATE ${HIL_DEFINITIONS})
# Line tables are enough to locate a fault, and the whole file is hashed at every start.
target_compile_options(runner PRIVATE ${HIL_COMPILE_OPTIONS} -g1)
# Fixed addresses let the host look a fault up in the file.
target_link_options(runner PRIVATE -no-pie)
target_link_libraries(runner PRIVATE ${HIL_LIBRARIES} ${CMAKE_DL_LIBS})
