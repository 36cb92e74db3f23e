/* Keeping an idle keeper small. */
#include <link.h>
#include <malloc.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "keeper/keeper.h"

enum { QUIET_MS = 50 };

/* Most of the program ran only to build the sandbox. Its pages stay in the page cache, and come
 * back if they are needed again. */
static int unmap_code(struct dl_phdr_info *program, size_t size, void *unused)
{
    (void)size;
    (void)unused;
    uintptr_t page = (uintptr_t)getpagesize();
    for (size_t i = 0; i < program->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &program->dlpi_phdr[i];
        uintptr_t start = (program->dlpi_addr + segment->p_vaddr + page - 1) & -page;
        uintptr_t end = (program->dlpi_addr + segment->p_vaddr + segment->p_memsz) & -page;
        if (segment->p_type == PT_LOAD && !(segment->p_flags & PF_W) && start < end)
            madvise((void *)start, end - start, MADV_DONTNEED); // NOLINT(*-no-int-to-ptr)
    }
    return 1; /* the first object is the program itself */
}

static void trim(struct timer *timer)
{
    (void)timer;
    malloc_trim(0);
    dl_iterate_phdr(unmap_code, NULL);
}

void footprint_trim_soon(struct keeper *keeper)
{
    keeper->trim.fire = trim;
    loop_set_timer(&keeper->loop, &keeper->trim, deadline_after(QUIET_MS));
}
