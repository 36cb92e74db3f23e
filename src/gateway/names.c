/* Which names were resolved to which addresses. Nothing expires, since programs keep addresses for
 * as long as they like; when it is full, what was looked up longest ago goes. */
#include <stdio.h>

#include "base/text.h"
#include "gateway/gateway.h"

enum { BUCKETS = 1024, MAX_ENTRIES = 16384 };

struct entry {
    LIST_ENTRY(entry) in_bucket;
    TAILQ_ENTRY(entry) by_age;
    struct address address;
    char name[];
};

struct names {
    pthread_mutex_t lock;
    LIST_HEAD(bucket, entry) buckets[BUCKETS]; /* the newest first */
    TAILQ_HEAD(, entry) entries;               /* the oldest first */
    size_t count;
};

struct names *names_new(void)
{
    struct names *self = calloc(1, sizeof(*self));
    if (self) {
        pthread_mutex_init(&self->lock, NULL);
        TAILQ_INIT(&self->entries);
    }
    return self;
}

static struct bucket *bucket_of(struct names *self, const struct address *address)
{
    size_t hash = 0;
    for (size_t i = 0; i < sizeof(address->bytes); i++)
        hash = hash * 31 + address->bytes[i];
    return &self->buckets[hash % BUCKETS];
}

static struct entry *find(struct names *self, const struct address *address, const char *name)
{
    struct entry *entry = NULL;
    LIST_FOREACH(entry, bucket_of(self, address), in_bucket)
        if (address_equal(&entry->address, address) && text_equal(entry->name, name))
            break;
    return entry;
}

void names_add(struct names *self, const struct address *address, const char *name)
{
    struct entry *entry = malloc(sizeof(*entry) + strlen(name) + 1);
    if (!entry)
        return;
    entry->address = *address;
    memcpy(entry->name, name, strlen(name) + 1);
    pthread_mutex_lock(&self->lock);
    struct entry *old = find(self, address, name);
    if (!old && self->count == MAX_ENTRIES)
        old = TAILQ_FIRST(&self->entries);
    if (old) {
        LIST_REMOVE(old, in_bucket);
        TAILQ_REMOVE(&self->entries, old, by_age);
        free(old);
    }
    self->count += !old;
    LIST_INSERT_HEAD(bucket_of(self, address), entry, in_bucket);
    TAILQ_INSERT_TAIL(&self->entries, entry, by_age);
    pthread_mutex_unlock(&self->lock);
}

bool names_have(struct names *self, const struct address *address, const char *name)
{
    pthread_mutex_lock(&self->lock);
    bool found = find(self, address, name) != NULL;
    pthread_mutex_unlock(&self->lock);
    return found;
}

void names_recent(struct names *self, const struct address *address, struct recent_names *out)
{
    out->count = 0;
    pthread_mutex_lock(&self->lock);
    const struct entry *entry = NULL;
    LIST_FOREACH(entry, bucket_of(self, address), in_bucket)
        if (out->count < MAX_RECENT_NAMES && address_equal(&entry->address, address))
            snprintf(out->names[out->count++], MAX_HOST_NAME + 1, "%s", entry->name);
    pthread_mutex_unlock(&self->lock);
}
