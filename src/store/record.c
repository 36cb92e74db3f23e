/* Freeing records. */
#include "store/store.h"

void record_clear(struct record *record)
{
    json_decref(record->fields);
    *record = (struct record){ 0 };
}

void record_list_clear(struct record_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        record_clear(&list->items[i]);
    free(list->items);
    *list = (struct record_list){ 0 };
}
