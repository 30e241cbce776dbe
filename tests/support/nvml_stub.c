/* A libnvidia-ml.so.1 that answers from files, so that a test can change a card while it is being read.
 *
 * $NVML_STUB/<uuid>/<key> holds an answer, or "!<code>" for an error. With no such file, the query is not supported.
 * A handle is the card's UUID. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OK = 0, UNINITIALIZED = 1, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7 };
enum { TEXT = 96 };
typedef const char *card;
typedef unsigned long long u64;
typedef struct { unsigned version; u64 total, reserved, free, used; } memory_v2;
typedef struct { unsigned pid; u64 used; unsigned gpu_instance, compute_instance; } process;
typedef struct { unsigned version, sensor; int degrees; } temperature_v1;
typedef struct { unsigned id, scope; long long time, latency; int type, status; union { unsigned ui; u64 ull; }; } field;

static int from_file(card c, const char *key, char *out) {
    char path[4096];
    if (!getenv("NVML_STUB")) return UNINITIALIZED;
    snprintf(path, sizeof path, "%s/%s/%s", getenv("NVML_STUB"), c, key);
    FILE *file = fopen(path, "r");
    if (!file) return NOT_SUPPORTED;
    out[fread(out, 1, TEXT - 1, file)] = 0;
    fclose(file);
    return out[0] == '!' ? atoi(out + 1) : OK;
}

static int text(card c, const char *key, char *out, unsigned size) {
    char found[TEXT];
    if (!c) return INVALID_ARGUMENT;
    if (from_file(c, "delay_ms", found) == OK) usleep(1000 * atoi(found));
    if (from_file(c, "every_query", found) != NOT_SUPPORTED) return atoi(found + 1);
    int status = from_file(c, key, found);
    if (status == OK) snprintf(out, size, "%s", found);
    return status;
}

static int wide(card c, const char *key, u64 *out) {
    char found[TEXT];
    int status = text(c, key, found, TEXT);
    if (status == OK) *out = strtoull(found, NULL, 10);
    return status;
}

static int narrow(card c, const char *key, unsigned *out) {
    u64 found;
    int status = wide(c, key, &found);
    if (status == OK) *out = found;
    return status;
}

static int linked(card c, const char *key, unsigned index, card *out) {
    char name[TEXT], uuid[TEXT];
    snprintf(name, TEXT, key, index);
    int status = text(c, name, uuid, TEXT);
    if (status == OK) *out = strdup(uuid);
    return status == NOT_SUPPORTED ? NOT_FOUND : status;
}

static int processes(card c, unsigned *count, process *out) {
    unsigned found, room = *count;
    int status = narrow(c, "processes", &found);
    if (status != OK) return status;
    *count = found;
    if (found > room) return INSUFFICIENT_SIZE;
    for (unsigned i = 0; i < found; i++) out[i] = (process){.pid = 4000 + i, .used = -1};
    return OK;
}

static const char *by_clock(unsigned clock, const char *sm, const char *memory) {
    return clock == 1 ? sm : clock == 2 ? memory : "another_clock";
}

#define NUMBER(name, key) int nvmlDeviceGet##name(card c, unsigned *out) { return narrow(c, key, out); }
#define STRING(name, key) int nvmlDeviceGet##name(card c, char *out, unsigned size) { return text(c, key, out, size); }
STRING(UUID, "uuid")
STRING(Serial, "serial")
STRING(VbiosVersion, "vbios")
NUMBER(EnforcedPowerLimit, "power_limit_mw")
NUMBER(PowerManagementDefaultLimit, "default_power_limit_mw")
NUMBER(PowerUsage, "average_power_mw")
NUMBER(MaxPcieLinkGeneration, "max_pcie_generation")
NUMBER(MaxPcieLinkWidth, "max_pcie_width")
NUMBER(CurrPcieLinkGeneration, "pcie_generation")
NUMBER(CurrPcieLinkWidth, "pcie_width")
NUMBER(MaxMigDeviceCount, "max_slices")

int nvmlInitWithFlags(unsigned flags) { unsigned count; return narrow("system", "count", &count); }
int nvmlShutdown(void) { return OK; }
const char *nvmlErrorString(int code) { return "An error of the stub"; }
int nvmlSystemGetDriverVersion(char *out, unsigned size) { return text("system", "driver", out, size); }
int nvmlDeviceGetCount_v2(unsigned *out) { return narrow("system", "count", out); }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, card *out) { return linked("system", "card_%u", index, out); }
int nvmlDeviceGetHandleByUUID(const char *uuid, card *out) { return linked(uuid, "uuid", 0, out); }
int nvmlDeviceGetMigDeviceHandleByIndex(card c, unsigned index, card *out) { return linked(c, "slice_%u", index, out); }
int nvmlDeviceGetDeviceHandleFromMigDeviceHandle(card c, card *out) { return linked(c, "parent", 0, out); }
int nvmlDeviceGetComputeRunningProcesses_v2(card c, unsigned *count, process *out) { return processes(c, count, out); }
int nvmlDeviceGetComputeRunningProcesses_v3(card c, unsigned *count, process *out) { return processes(c, count, out); }
int nvmlDeviceGetCurrentClocksEventReasons(card c, u64 *out) { return wide(c, "reasons", out); }
int nvmlDeviceGetCurrentClocksThrottleReasons(card c, u64 *out) { return wide(c, "reasons", out); }
int nvmlDeviceGetComputeMode(card c, unsigned *out) { return narrow(c, "compute_mode", out); }
int nvmlDeviceGetTemperature(card c, unsigned sensor, unsigned *out) { return narrow(c, "celsius", out); }
int nvmlDeviceGetTemperatureV(card c, temperature_v1 *out) { return narrow(c, "celsius", (unsigned *)&out->degrees); }

int nvmlDeviceGetClockInfo(card c, unsigned clock, unsigned *out) {
    return narrow(c, by_clock(clock, "sm_mhz", "memory_mhz"), out);
}

int nvmlDeviceGetMaxClockInfo(card c, unsigned clock, unsigned *out) {
    return narrow(c, by_clock(clock, "max_sm_mhz", "max_memory_mhz"), out);
}

/* A pending mode is always the opposite, so that reading the wrong one shows. */
static int mode(card c, const char *key, unsigned *current, unsigned *pending) {
    int status = narrow(c, key, current);
    *pending = !*current;
    return status;
}
int nvmlDeviceGetEccMode(card c, unsigned *current, unsigned *pending) { return mode(c, "ecc", current, pending); }
int nvmlDeviceGetMigMode(card c, unsigned *current, unsigned *pending) { return mode(c, "mig", current, pending); }

int nvmlDeviceGetTotalEccErrors(card c, unsigned uncorrected, unsigned lifetime, u64 *out) {
    return wide(c, lifetime ? "lifetime_errors" : uncorrected ? "uncorrected_errors" : "corrected_errors", out);
}

int nvmlDeviceGetMemoryInfo_v2(card c, memory_v2 *out) {
    if (out->version != (sizeof *out | 2 << 24)) return INVALID_ARGUMENT;
    out->reserved = 500ULL << 20;
    int status = wide(c, "total_bytes", &out->total);
    if (status == OK) status = wide(c, "used_bytes", &out->used);
    out->free = out->total - out->reserved - out->used;
    return status;
}

/* As in NVML, the call succeeds and each field has its own status. A field that failed holds rubbish. */
int nvmlDeviceGetFieldValues(card c, int count, field *out) {
    for (int i = 0; i < count; i++) {
        out[i].type = 1;
        out[i].ui = 123456789;
        out[i].status = narrow(c, out[i].id == 186 ? "power_mw" : "another_field", &out[i].ui);
    }
    return OK;
}
