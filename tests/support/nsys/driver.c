// Stands in for the driver of NXP's simulator, by the interface in ExecuTorch's open
// NeutronDriver.h. It starts the program that it is given, and passes each job to that.
#include <spawn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "NeutronEnvConfig.h"

typedef struct {
  const uint32_t* microcode;
  const uint8_t* weights;
} Model;

typedef struct {
  const void** inputs;
  void** outputs;
} Data;

// Words of the microcode's header.
enum { kWeightBytes = 7, kInputs = 13, kOutputs = 14, kMarker = 16 };
enum { kFailed = 11 };

// The runner reports the stand-in if this is linked.
const char hil_stand_in_driver[] = "NOT NEUTRON MICROCODE";

extern char** environ;
static const char *simulator, *config, *firmware;
static int line = -1;

void storeNsysPath(const char* path) { simulator = path; }
void storeNsysConfigPath(const char* path) { config = path; }
void storeFirmwarePath(const char* path) { firmware = path; }

static int receive(void* data, size_t size) {
  return recv(line, data, size, MSG_WAITALL) == (ssize_t)size;
}

static int transmit(const void* data, size_t size) {
  return send(line, data, size, MSG_NOSIGNAL) == (ssize_t)size;
}

int32_t neutronInit(void) {
  int ends[2];
  if (!simulator || !config || !firmware) return kFailed;
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) return kFailed;
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
  char* arguments[] = {(char*)simulator, (char*)config, (char*)firmware, NULL};
  pid_t pid;
  const int error = posix_spawn(&pid, simulator, &actions, NULL, arguments, environ);
  close(ends[1]);
  line = ends[0];
  char ready;
  return error == 0 && receive(&ready, 1) ? 0 : kFailed;
}

int32_t neutronModelPrepare(const Model* model, Model** handle) {
  if (memcmp(model->microcode + kMarker, hil_stand_in_driver, strlen(hil_stand_in_driver)) != 0) {
    return kFailed;
  }
  *handle = malloc(sizeof *model);
  **handle = *model;
  return 0;
}

int32_t neutronModelUnprepare(Model* handle) {
  free(handle);
  return 0;
}

// The simulator gets the TFLite, and answers with the size of each tensor before its bytes move.
int32_t neutronRunBlocking(const Model* model, const Data* data) {
  const uint32_t* header = model->microcode;
  uint32_t size = header[kWeightBytes];
  int ok = transmit(&size, sizeof size) && transmit(model->weights, size);
  for (uint32_t i = 0; ok && i < header[kInputs]; ++i) {
    ok = receive(&size, sizeof size) && transmit(data->inputs[i], size);
  }
  for (uint32_t i = 0; ok && i < header[kOutputs]; ++i) {
    ok = receive(&size, sizeof size) && receive(data->outputs[i], size);
  }
  return ok ? 0 : kFailed;
}
