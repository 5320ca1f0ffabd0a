// The three functions that ExecuTorch's runner for the simulator takes from a header of this name.
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

void storeNsysPath(const char* path);
void storeNsysConfigPath(const char* path);
void storeFirmwarePath(const char* path);

#ifdef __cplusplus
}
#endif
