"""Exports Keras models to the current folder, each with some rows and Keras's results for them.

It is a program of its own because a process has only one Keras backend.
"""

import keras
import numpy as np
from keras import layers


def chain(shape, *steps, dtype="float32"):
    return keras.Sequential([keras.Input(shape, dtype=dtype), *steps])


def residual():
    image = keras.Input((12, 12, 3))
    x = layers.Conv2D(8, 3, 2, "same", use_bias=False)(image)
    x = layers.ReLU(6.0)(layers.BatchNormalization()(x))
    y = layers.SeparableConv2D(8, 3, padding="same")(x)
    gate = layers.GlobalAveragePooling2D(keepdims=True)(y)
    gate = layers.Conv2D(8, 1, activation="hard_sigmoid")(gate)
    x = layers.AveragePooling2D(3, 2, "same")(x + y * gate)
    return keras.Model(image, layers.Dense(2)(layers.GlobalMaxPooling2D()(x)))


def models():
    yield "residual", residual()
    steps = [layers.Conv2D(8, 3, activation="relu"), layers.MaxPooling2D(), layers.Conv2D(8, 3)]
    steps += [layers.Flatten(), layers.Dropout(0.5), layers.Dense(10, activation="softmax")]
    yield "digits", chain((14, 14, 1), *steps)
    steps = [layers.Embedding(50, 8), layers.Conv1D(8, 3, activation="relu")]
    yield "words", chain((20,), *steps, layers.GlobalMaxPooling1D(), dtype="int32")
    steps = [layers.Conv1D(8, 7, 2, "same", activation="relu")]
    yield "autoencoder", chain((24, 2), *steps, layers.Conv1DTranspose(2, 7, 2, "same"))
    steps = [layers.Conv2DTranspose(4, 3, 2, "same"), layers.UpSampling2D()]
    yield "decoder", chain((4, 5, 3), *steps, layers.AveragePooling2D(1, 4, "same"))


if __name__ == "__main__":
    keras.utils.set_random_seed(0)
    random = np.random.default_rng(0)
    for name, model in models():
        # Biases start at zero, which would hide a missing one.
        model.set_weights([w + random.normal(0, 0.05, w.shape) for w in model.get_weights()])
        shape = (40, *model.input_shape[1:])
        if name == "words":
            x = random.integers(0, 50, shape, np.int32)
        else:
            x = random.standard_normal(shape, np.float32)
        np.savez(name, x=x, y=keras.ops.convert_to_numpy(model(x)))
        model.export(f"{name}.onnx", format="onnx", verbose=False)
