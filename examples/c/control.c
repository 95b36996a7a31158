/* Swings a pendulum up and holds it there, with the controller that export_controller.py writes. */
#include <math.h>
#include <stdio.h>

#include "controller.h"

int main(void) {
  controller_instance* controller;
  controller_error error;
  if (controller_create(NULL, &controller, &error)) {
    fprintf(stderr, "%s\n", error.message);
    return 1;
  }

  float state[2] = {3, 0}; /* the angle from upright, and its speed */
  float plan[controller_elements_out_plan] = {0};
  for (int step = 0; step <= 60; ++step) {
    float torque;
    if (controller_call(controller, state, plan, plan, &torque, &error)) {
      fprintf(stderr, "%s\n", error.message);
      return 1;
    }
    if (step % 6 == 0) printf("time %.1f s: angle %6.3f, torque %7.3f\n", step * 0.05, state[0], torque);
    /* The real pendulum has friction, of which the controller knows nothing. */
    for (int i = 0; i < 10; ++i) {
      state[1] += 0.005F * (9.81F * sinf(state[0]) - 0.1F * state[1] + torque);
      state[0] += 0.005F * state[1];
    }
  }
  controller_destroy(controller);
  return 0;
}
