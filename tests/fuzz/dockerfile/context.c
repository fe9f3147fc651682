/* A tar. Its checksums are made right first, so that the fuzzer gets past them. */
#include "dockerfile/context.h"
#include "tar_input.h"
#include "target.h"

static int check(void *size, const TarEntry *entry, uint64_t offset, UNUSED Error *err)
{
    REQUIRE(offset + entry->size <= *(size_t *)size && !strstr(entry->path, "/../"));
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_CLOSE int fd = tar_input_open(reader_of(data, size));
    AUTO(context_free_pointer) Context *context = NULL;
    if (fd >= 0 && context_index(fd, &context, NULL) == 0)
        (void)context_select(context, &(TextList){(char *[]){"", "*/*", "a/link"}, 3}, check, &size, NULL);
    return 0;
}
