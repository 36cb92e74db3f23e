/* Realms. */
#include "model/realm.h"

#include "base/text.h"

bool realm_equal(const char *a, const char *b)
{
    return a == b || text_equal(a, b);
}
