#pragma once

#include <pthread.h>
#include <stdbool.h>

/* Seconds on a clock that never steps. Every process of a host reads the same one. */
double clock_seconds(void);

/* The CPU time of the calling thread, and of all threads together. */
double clock_thread_seconds(void);
double clock_process_seconds(void);

/* Until that time on clock_seconds, which may have passed. */
void clock_sleep_until(double moment);

/* The same for a condition, which must have been made here. False once the time has come. */
void clock_condition_init(pthread_cond_t *);
bool clock_wait_until(pthread_cond_t *, pthread_mutex_t *, double moment);
