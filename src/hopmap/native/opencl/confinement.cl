// Goes between hopmap_units.h and a user's kernel. confinement.py defines HOPMAP_CHOSEN and HOPMAP_TASK_COUNT.

// Returns the group's next task. There is none for a group on another unit, or once the queue is empty.
static inline uint hopmap_take(__local uint *slot, __global uint *queue, __global hopmap_u64 *ends, uint done) {
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    if (get_local_id(0) == 0) {
        hopmap_u64 here = hopmap_unit_id(), key = hopmap_unit_key(here);
        if (done < HOPMAP_TASK_COUNT) ends[2 * done + 1] = here;
        uint next = HOPMAP_CHOSEN(key) ? atomic_inc(queue) : HOPMAP_TASK_COUNT;
        if (next < HOPMAP_TASK_COUNT) ends[2 * next] = here;
        *slot = next;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    return *slot;
}

#define HOPMAP_TASKS __local uint *hopmap_slot, __global uint *hopmap_queue, __global hopmap_u64 *hopmap_ends
#define HOPMAP_EACH_TASK(task)          \
    for (uint task = HOPMAP_TASK_COUNT; \
         (task = hopmap_take(hopmap_slot, hopmap_queue, hopmap_ends, task)) < HOPMAP_TASK_COUNT;)
#line 1
