/* The input is an archive, and also each of an image's documents, since few mutations would get past a
 * digest. */
#include "image/helper/bundle.h"

#include <sys/mman.h>

#include "image/helper/manifest.h"
#include "tar_input.h"
#include "target.h"

static void require_faithful_record(const ImagePlan *plan)
{
    AUTO(buffer_done) Buffer record = buffer_with_limit(64 * MIB);
    AUTO(image_plan_done) ImagePlan copy = {0};
    REQUIRE(image_plan_write(plan, &record) == 0);
    REQUIRE(image_plan_read(buffer_reader(&record), &copy) == 0);
    REQUIRE(copy.count == plan->count && json_text_or(copy.settings, "directory", "")[0] == '/');
}

static void as_archive(Reader bytes)
{
    AUTO_CLOSE int input = tar_input_open(bytes);
    AUTO_CLOSE int spool = memfd_create("spool", MFD_CLOEXEC);
    AUTO(tar_stream_free_pointer) TarStream *stream = NULL;
    AUTO(image_plan_done) ImagePlan plan = {0};
    if (tar_stream_open(input, bytes.left, &stream, NULL) < 0 ||
        bundle_read(stream, spool, MIB, "", &plan, NULL) < 0)
        return;
    require_faithful_record(&plan);
    for (size_t i = 0; i < plan.count; i++)
        REQUIRE(plan.layers[i].offset + plan.layers[i].size <= (uint64_t)lseek(spool, 0, SEEK_END));
}

static void as_documents(Reader bytes)
{
    AUTO_JSON json_t *document = NULL;
    AUTO(image_plan_done) ImagePlan plan = {0};
    Descriptor chosen;
    if (document_parse(bytes, "it", &document, NULL) < 0)
        return;
    (void)index_choose(document, "", &chosen, NULL);
    (void)index_choose(document, "1", &chosen, NULL);
    if (manifest_read(document, &plan, NULL) == 0 && configuration_read(document, &plan, NULL) == 0)
        require_faithful_record(&plan);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    as_archive(reader_of(data, size));
    as_documents(reader_of(data, size));
    return 0;
}
