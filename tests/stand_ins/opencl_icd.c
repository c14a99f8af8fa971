/* A made-up OpenCL platform whose devices only answer questions. Names and layouts come from Khronos' headers. */
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_icd.h>
#include <string.h>

#ifndef CL_DEVICE_TOPOLOGY_AMD
#define CL_DEVICE_TOPOLOGY_AMD 0x4037
#endif
/* NVIDIA's queries and AMD's structure are in the vendors' headers only. */
enum { PCI_BUS_ID_NV = 0x4008, PCI_SLOT_ID_NV, PCI_DOMAIN_ID_NV };
struct topology_amd { cl_uint type; cl_char unused[17], bus, device, function; };

static cl_icd_dispatch table;
static struct _cl_platform_id { cl_icd_dispatch *table; } platform = {&table};
static struct _cl_device_id { cl_icd_dispatch *table; const char *name, *extensions; } devices[] = {
    {&table, "khr", "cl_khr_pci_bus_info cl_khr_device_uuid cl_amd_device_attribute_query"},
    {&table, "amd", "cl_amd_device_attribute_query"},
    {&table, "nvidia", "cl_nv_device_attribute_query"},
    {&table, "old nvidia", "cl_nv_device_attribute_query"},
    {&table, "broken", NULL},
};
enum { COUNT = sizeof devices / sizeof *devices };

static cl_int answer(const void *from, size_t size, size_t room, void *to, size_t *needed)
{
    if (needed)
        *needed = size;
    if (to && room < size)
        return CL_INVALID_VALUE;
    if (to)
        memcpy(to, from, size);
    return CL_SUCCESS;
}
#define TEXT(text) answer(text, strlen(text) + 1, room, to, needed)
#define VALUE(type, ...) answer(&(type){__VA_ARGS__}, sizeof(type), room, to, needed)

static cl_int platform_info(cl_platform_id self, cl_platform_info what, size_t room, void *to, size_t *needed)
{
    return TEXT(what == CL_PLATFORM_EXTENSIONS ? "cl_khr_icd" : what == CL_PLATFORM_VERSION ? "OpenCL 1.2 " : "made-up");
}

static cl_int device_ids(cl_platform_id self, cl_device_type type, cl_uint room, cl_device_id *to, cl_uint *count)
{
    for (cl_uint i = 0; to && i < room && i < COUNT; i++)
        to[i] = devices + i;
    if (count)
        *count = COUNT;
    return CL_SUCCESS;
}

static cl_int device_info(cl_device_id self, cl_device_info what, size_t room, void *to, size_t *needed)
{
    switch (what) {
    case CL_DEVICE_NAME: return TEXT(self->name);
    case CL_DEVICE_EXTENSIONS: return self->extensions ? TEXT(self->extensions) : CL_OUT_OF_RESOURCES;
    case CL_DEVICE_VENDOR: case CL_DRIVER_VERSION: return TEXT("made-up");
    case CL_DEVICE_VERSION: return TEXT("OpenCL 1.2 ");
    case CL_DEVICE_PLATFORM: return VALUE(cl_platform_id, &platform);
    case CL_DEVICE_TYPE: return VALUE(cl_device_type, CL_DEVICE_TYPE_GPU);
    case CL_DEVICE_AVAILABLE: case CL_DEVICE_COMPILER_AVAILABLE: return VALUE(cl_bool, CL_TRUE);
    case CL_DEVICE_PCI_BUS_INFO_KHR:
        return VALUE(cl_device_pci_bus_info_khr, .pci_domain = 3, .pci_bus = 0xc2, .pci_device = 1, .pci_function = 4);
    case CL_DEVICE_UUID_KHR: return answer("0123456789abcdef", CL_UUID_SIZE_KHR, room, to, needed);
    case CL_DEVICE_TOPOLOGY_AMD: return VALUE(struct topology_amd, .type = 1, .bus = (cl_char)0xc2, .device = 1, .function = 4);
    case PCI_BUS_ID_NV: return VALUE(cl_uint, 0x1b);
    case PCI_SLOT_ID_NV: return VALUE(cl_uint, 0);
    case PCI_DOMAIN_ID_NV: return self == devices + 2 ? VALUE(cl_uint, 9) : CL_INVALID_VALUE;
    case CL_DEVICE_SVM_CAPABILITIES: case CL_DEVICE_BOARD_NAME_AMD: return CL_INVALID_VALUE;
    default: return answer(&(cl_ulong){0}, room && room < 8 ? room : 8, room, to, needed);
    }
}

static cl_int keep(cl_device_id self) { return CL_SUCCESS; }

static cl_int platform_ids(cl_uint room, cl_platform_id *to, cl_uint *count)
{
    table.clGetPlatformInfo = platform_info;
    table.clGetDeviceIDs = device_ids;
    table.clGetDeviceInfo = device_info;
    table.clRetainDevice = table.clReleaseDevice = keep;
    if (to && room)
        *to = &platform;
    if (count)
        *count = 1;
    return CL_SUCCESS;
}

void *clGetExtensionFunctionAddress(const char *name)
{
    return !strcmp(name, "clIcdGetPlatformIDsKHR") ? (void *)platform_ids
           : !strcmp(name, "clGetPlatformInfo")    ? (void *)platform_info
                                                   : NULL;
}
