/* cloche-image. */
#include "registry/registry.h"

int main(void)
{
    static const struct job_verb verbs[] = {
        { "pull", job_pull }, { "import", job_import }, { "export", job_export }, { 0 }
    };
    _exit(job_main(verbs));
}
