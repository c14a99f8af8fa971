/* A stand-in for libnvidia-ml.so.1, compiled against NVIDIA's own nvml.h.
 *
 * It answers from the table in the file that NVML_TABLE names (see tests/builder/nvidia.py). So it proves
 * that the unmodified binding is called and read rightly, and nothing about a real driver.
 */
#include <nvml.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NAME(device) ((const char *)(device))

static char *values; /* of the line found last */

static nvmlReturn_t find(nvmlReturn_t otherwise, const char *format, ...)
{
    static char table[1 << 20] = "\n";
    if (!table[1] && fread(table + 1, 1, sizeof table - 2, fopen(getenv("NVML_TABLE"), "r")) == 0)
        abort();
    char key[200] = "\n";
    va_list args;
    va_start(args, format);
    vsnprintf(key + 1, sizeof key - 2, format, args);
    va_end(args);
    char *line = strstr(table, strcat(key, "="));
    if (!line)
        return otherwise;
    const long status = strtol(line + strlen(key), &values, 10);
    if (status == -1)
        sleep(600);
    if (status == -2)
        abort();
    return status;
}

#define LOOK(...)                                                               \
    do {                                                                        \
        const nvmlReturn_t status = find(NVML_ERROR_NOT_SUPPORTED, __VA_ARGS__); \
        if (status)                                                             \
            return status;                                                      \
    } while (0)
#define ANSWER(assignments, ...) { LOOK(__VA_ARGS__); assignments; return NVML_SUCCESS; }

static unsigned long long next(void) { return strtoull(values, &values, 10); }
static void text(char *out, unsigned size) { snprintf(out, size, "%.*s", (int)strcspn(values + 1, "\n"), values + 1); }
static void mask(unsigned long *out, unsigned size) { for (unsigned n = 0; n < size; n++) out[n] = n < 16 ? next() : 0; }

static void pci(nvmlPciInfo_t *out)
{
    memset(out, 0xfe, sizeof *out); /* a remote address's texts can be garbage */
    out->domain = next(), out->bus = next(), out->device = next(), out->pciDeviceId = next();
}

static nvmlReturn_t handle(nvmlDevice_t *out, const char *format, const char *parent, unsigned index)
{
    char *name = malloc(40);
    snprintf(name, 40, format, parent, index);
    *out = (nvmlDevice_t)name;
    return find(NVML_SUCCESS, "Handle %s", name);
}

nvmlReturn_t nvmlInitWithFlags(unsigned flags) ANSWER(puts("a banner"); fflush(stdout), "Init")
nvmlReturn_t nvmlShutdown(void) { return NVML_SUCCESS; }
nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) ANSWER(*count = next(), "Count")
nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *out) { return handle(out, "%s%u", "gpu", index); }
nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t d, nvmlPciInfo_t *out) ANSWER(pci(out), "PciInfo %s", NAME(d))
nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t d, char *out, unsigned size) ANSWER(text(out, size), "Name %s", NAME(d))
nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t d, char *out, unsigned size) ANSWER(text(out, size), "UUID %s", NAME(d))
nvmlReturn_t nvmlDeviceGetMinorNumber(nvmlDevice_t d, unsigned *out) ANSWER(*out = next(), "MinorNumber %s", NAME(d))
nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t d, nvmlMemory_t *out) ANSWER(out->total = next(), "MemoryInfo %s", NAME(d))
nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t d, int *major, int *minor)
    ANSWER(*major = next(); *minor = next(), "CudaComputeCapability %s", NAME(d))
nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t d, nvmlUtilization_t *out)
    ANSWER(out->gpu = next(), "UtilizationRates %s", NAME(d))
nvmlReturn_t nvmlDeviceGetCpuAffinity(nvmlDevice_t d, unsigned size, unsigned long *out)
    ANSWER(mask(out, size), "CpuAffinity %s", NAME(d))
nvmlReturn_t nvmlDeviceGetP2PStatus(nvmlDevice_t a, nvmlDevice_t b, nvmlGpuP2PCapsIndex_t index, nvmlGpuP2PStatus_t *out)
    ANSWER(*out = next(), "P2PStatus %s %s %d", NAME(a), NAME(b), index)
nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t d, unsigned link, nvmlEnableState_t *out)
    ANSWER(*out = next(), "NvLinkState %s %u", NAME(d), link)
nvmlReturn_t nvmlDeviceGetNvLinkVersion(nvmlDevice_t d, unsigned link, unsigned *out)
    ANSWER(*out = next(), "NvLinkVersion %s %u", NAME(d), link)
nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo_v2(nvmlDevice_t d, unsigned link, nvmlPciInfo_t *out)
    ANSWER(pci(out), "NvLinkRemotePciInfo %s %u", NAME(d), link)

#ifndef OLD_DRIVER
nvmlReturn_t nvmlDeviceGetNumaNodeId(nvmlDevice_t d, unsigned *out) ANSWER(*out = next(), "NumaNodeId %s", NAME(d))
nvmlReturn_t nvmlDeviceGetMemoryAffinity(nvmlDevice_t d, unsigned size, unsigned long *out, nvmlAffinityScope_t scope)
    ANSWER(mask(out, size), "MemoryAffinity %s", NAME(d))
nvmlReturn_t nvmlDeviceGetNvLinkRemoteDeviceType(nvmlDevice_t d, unsigned link, nvmlIntNvLinkDeviceType_t *out)
    ANSWER(*out = next(), "NvLinkRemoteDeviceType %s %u", NAME(d), link)
nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t d, unsigned *current, unsigned *pending)
    ANSWER(*current = next(); *pending = next(), "MigMode %s", NAME(d))
nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t d, unsigned *out) ANSWER(*out = next(), "MaxMigDeviceCount %s", NAME(d))
nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t d, unsigned index, nvmlDevice_t *out)
{
    return handle(out, "%s/%u", NAME(d), index);
}
nvmlReturn_t nvmlDeviceGetAttributes_v2(nvmlDevice_t d, nvmlDeviceAttributes_t *out)
    ANSWER(out->multiprocessorCount = next(); out->memorySizeMB = next(), "Attributes %s", NAME(d))

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t d, int count, nvmlFieldValue_t *fields)
{
    for (nvmlFieldValue_t *field = fields; field < fields + count; field++) {
        field->value.ullVal = ~0ull; /* only the member that valueType names may be read */
        field->valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
        field->nvmlReturn = find(NVML_ERROR_NOT_SUPPORTED, "Field %s %u %u", NAME(d), field->fieldId, field->scopeId);
        if (field->nvmlReturn == NVML_SUCCESS)
            field->value.uiVal = next();
    }
    return NVML_SUCCESS;
}
#endif
