/* An exchange on a device with memory of its own, for exchange.c. Each stretch of the plan is
 * captured by itself, and events order the sums between them and give their times. */
#pragma once

#include "engine/exchange.h"

enum status device_exchange_prepare(struct exchange *, struct error *);
/* Returns when the step's last batch has been summed and applied. Earlier ones are only enqueued.
 */
void device_exchange_run(struct exchange *, int64_t batch);
