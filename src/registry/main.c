/* cloche-image. */
#include "kernel/kernel.h"
#include "registry/registry.h"

int main(void)
{
    static const struct job_verb verbs[] = { { "pull", job_pull },
                                             { "push", job_push },
                                             { "delete", job_delete },
                                             { "import", job_import },
                                             { "export", job_export },
                                             { "kernel", job_kernel },
                                             { 0 } };
    _exit(job_main(verbs));
}
