"""River's scaled logistic regression. An event is scaled once, and waits for its label in that form."""

import msgspec
from river import linear_model, preprocessing


class Event(msgspec.Struct, gc=False):
    """A feature record has `x`, and a label record `y`."""

    id: int
    ts: int
    x: list[float] | None = None
    y: int | None = None


decode = msgspec.msgpack.Decoder(Event).decode
encode = msgspec.msgpack.Encoder().encode


class Model:
    def __init__(self) -> None:
        self.scaler = preprocessing.StandardScaler()
        self.regression = linear_model.LogisticRegression()
        self.learnt_count = 0

    def scale_features(self, values: list[float]) -> dict[int, float]:
        x = dict(enumerate(values))
        self.scaler.learn_one(x)
        return self.scaler.transform_one(x)

    def predict_event(self, event: Event, key: bytes, scaled: dict[int, float]) -> bytes:
        positive = self.regression.predict_proba_one(scaled)[True]
        return encode(
            {
                "id": event.id,
                "key": key.decode(),
                "ts": event.ts,
                "y": int(positive > 0.5),
                "p": max(positive, 1 - positive),
                "proba": {"0": 1 - positive, "1": positive},
                "n": self.learnt_count,
            }
        )

    def learn_event(self, scaled: dict[int, float], y: int) -> None:
        self.regression.learn_one(scaled, y)
        self.learnt_count += 1
