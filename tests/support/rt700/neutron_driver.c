// Stands in for NXP's Neutron driver, by the interface in ExecuTorch's open NeutronDriver.h. It
// hands each job to the model of the chip (npu.py), and takes only the stand-in compiler's
// programs.
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  const uint32_t* microcode;
  const uint8_t *weights, *kernels;
  uint32_t timeout_seconds;
} Model;

typedef struct {
  Model model;
  int is_on_heap;
} Context;

typedef struct {
  const void** inputs;
  void** outputs;
  void *scratch, *scratch_weights;
} Data;

typedef struct {
  void (*copy)(void* to, const void* from, uint32_t size, uint32_t channel);
  void (*wait)(uint32_t channel);
} Copier;

typedef struct {
  uint32_t start_and_status;
  const void* weights;
  uint32_t size;
  const void *input, *output, *scratch, *profile;
} Doorbell;

// Words of the microcode's header.
enum { kWeightBytes = 7, kScratchBytes = 9, kProfileBytes = 10, kPrefetchBytes = 12 };
enum { kInputs = 13, kOutputs = 14, kMarker = 16 };
enum { kGeneric = 1, kBadMicrocode = 2 };

// The image reports the stand-in if this is linked.
const char hil_stand_in_driver[] = "NOT NEUTRON MICROCODE";
// In the firmware archive, like the NPU's own code.
extern const uint32_t stand_in_npu_code[4];

static volatile Doorbell* const npu = (volatile Doorbell*)0x404F0000;
static const Copier* copier;

static int32_t driver_error(uint32_t category) { return category ? 3 | category << 3 : 0; }

int32_t neutronInit(void) {
  const int npu_powered = (*(volatile uint32_t*)0x4020F0B0 & 1u << 17) == 0;
  const int code_in_sram = (uintptr_t)stand_in_npu_code >> 24 == 0x20;
  return npu_powered && code_in_sram && stand_in_npu_code[3] == 4 ? 0 : driver_error(kGeneric);
}

size_t neutronGetModelContextSize(void) { return sizeof(Context); }

int32_t neutronSetConfig(const Copier* config) {
  copier = config;
  return 0;
}

// Like the real driver, it takes a context from the heap unless given one. A missing Unprepare
// shows.
int32_t neutronModelPrepare(const Model* model, Context** handle) {
  const int aligned = ((uintptr_t)model->microcode | (uintptr_t)model->weights) % 16 == 0;
  const size_t size = sizeof hil_stand_in_driver - 1;
  if (!aligned || memcmp(model->microcode + kMarker, hil_stand_in_driver, size) != 0) {
    return driver_error(kBadMicrocode);
  }
  const Context context = {*model, *handle == NULL};
  if (context.is_on_heap) *handle = malloc(sizeof context);
  if (*handle == NULL) return driver_error(kGeneric);
  **handle = context;
  return 0;
}

int32_t neutronModelUnprepare(Context* handle) {
  if (handle->is_on_heap) free(handle);
  return 0;
}

static void send_weights(const Model* model, void* scratch) {
  const uint32_t total = model->microcode[kWeightBytes], piece = model->microcode[kPrefetchBytes];
  if (piece == 0 || copier == NULL) {
    npu->size = total;
    npu->weights = model->weights;
    return;
  }
  for (uint32_t done = 0; done < total; done += piece) {
    const uint32_t size = total - done < piece ? total - done : piece;
    copier->copy(scratch, model->weights + done, size, 0);
    copier->wait(0);
    npu->size = size;
    npu->weights = scratch;
  }
}

int32_t neutronRunBlocking(const Model* model, const Data* data) {
  const uint32_t* header = model->microcode;
  const uint32_t outputs = header[kOutputs];
  send_weights(model, data->scratch_weights);
  for (uint32_t i = 0; i < header[kInputs]; ++i) npu->input = data->inputs[i];
  for (uint32_t i = 0; i < outputs; ++i) npu->output = data->outputs[i];
  npu->size = header[kScratchBytes];
  npu->scratch = data->outputs[outputs];
  if (header[kProfileBytes] != 0) npu->profile = data->outputs[outputs + 1];
  npu->start_and_status = 1;
  return driver_error(npu->start_and_status);
}
