# Arm's GCC for a Cortex-M33 with hard float, from ARMGCC_DIR or the PATH.
set(CMAKE_SYSTEM_NAME Generic)
set(CMAKE_SYSTEM_PROCESSOR arm)
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)

find_program(CMAKE_CXX_COMPILER arm-none-eabi-g++ HINTS "${ARMGCC_DIR}/bin" "$ENV{ARMGCC_DIR}/bin"
             REQUIRED)
set(CMAKE_CXX_FLAGS_INIT
    "-mcpu=cortex-m33 -mthumb -mfloat-abi=hard -mfpu=fpv5-sp-d16 -ffunction-sections -fdata-sections")
