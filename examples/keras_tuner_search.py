"""Explain a Keras Tuner search while it runs. See it with `tensorboard --logdir logs`."""

import keras
import keras_tuner
from sklearn.datasets import load_digits

from xbo_plugins.keras_tuner import attach

X, y = load_digits(return_X_y=True)


def build(hp):
    hidden = keras.layers.Dense(hp.Int("units", 4, 128, sampling="log"), activation="relu")
    model = keras.Sequential([keras.Input((64,)), hidden, keras.layers.Dense(10, "softmax")])
    rate = hp.Float("learning_rate", 1e-5, 1e-1, sampling="log")
    model.compile(keras.optimizers.Adam(rate), "sparse_categorical_crossentropy")
    return model


keras.utils.set_random_seed(0)
tuner = keras_tuner.RandomSearch(
    build, "val_loss", max_trials=14, seed=1, directory="tuning", project_name="digits"
)

monitor = attach(tuner)  # Writes tuning/digits/xbo/report.html.
board = keras.callbacks.TensorBoard("logs")
tuner.search(X / 16, y, epochs=2, validation_split=0.2, callbacks=[board], verbose=0)

print(monitor.explanation)
